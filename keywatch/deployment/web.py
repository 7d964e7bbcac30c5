"""Serve the pages and the API."""

import argparse
import gc
import os
import socket
import sys
from importlib import import_module
from typing import Any

from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]
from gunicorn.arbiter import Arbiter  # type: ignore[import-untyped]

from keywatch.deployment import listening

THREADS = 8


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: socket.socket, processes: int, ready_fd: int | None) -> None:
        self._url, self._ready_fd = listening.url_of(listener), ready_fd
        self._options = {
            "bind": f"fd://{listener.detach()}",
            "workers": processes,
            "threads": THREADS,
            "loglevel": "warning",
            "control_socket_disable": True,
            # With threads, this would limit nothing but the start, where a migration may take long.
            "timeout": 0,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        """Runs in each of gunicorn's workers, so that its master stays small."""
        # Loading makes many objects and little garbage.
        gc.disable()
        from django.conf import settings
        from django.core.exceptions import ImproperlyConfigured
        from django.core.management import CommandError

        try:
            application = import_module("keywatch.wsgi").application
            import_module(settings.ROOT_URLCONF)
            gc.freeze()
            # A list of a thousand rows would otherwise set off a hundred collections.
            gc.set_threshold(20_000)
            gc.enable()
            self._prepare()
        except (CommandError, ImproperlyConfigured) as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(Arbiter.WORKER_BOOT_ERROR)
        if self._ready_fd is not None:
            os.write(self._ready_fd, b"\n")
        return application

    def _prepare(self) -> None:
        from django.db import connection

        from keywatch.deployment import startup
        from keywatch.jobs import presence

        startup.prepare()
        print(startup.invitation(self._url), end="", flush=True)
        if self._ready_fd is not None:
            presence.expect_everyone()
        connection.close()


def main(arguments: list[str]) -> int:
    parser = listening.parser_for("web", __doc__)
    parser.add_argument("--processes", type=int, default=1, help=f"each has {THREADS} threads (default: %(default)s)")
    # `serve` hands its socket over, and on the first start a pipe on which it waits.
    parser.add_argument("--fd", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    if given.processes < 1:
        parser.error("--processes must be at least 1")
    listener = listening.listen(parser, given.host, given.port) if given.fd is None else socket.socket(fileno=given.fd)
    Server(listener, given.processes, given.ready_fd).run()
    return 0
