"""`keywatch serve`: run the web server, two workers and beat, and keep them running."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from keywatch.servers.target import Address

STOP_SECONDS = 3
RESTART_SECONDS = 1

# Each child holds one end of a pipe to this process. If that closes, even by SIGKILL, the child's process
# group ends, so nothing is orphaned.
_TETHERED = """
import os, runpy, signal, sys, threading
def end_with_parent():
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
threading.Thread(target=end_with_parent, daemon=True).start()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""


class Child:
    def __init__(self, name: str, command: str, listener: socket.socket | None = None) -> None:
        self.name, self._command, self._listener = name, command, listener
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _TETHERED, *self._command.split()],
            stdin=subprocess.PIPE,
            pass_fds=[self._listener.fileno()] if self._listener else [],
            start_new_session=True,
        )
        self.started = time.monotonic()

    def kill(self) -> None:
        """The whole group, since gunicorn's workers outlive a killed master."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="keywatch serve", description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    options = parser.parse_args(arguments)
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        listener = socket.create_server((options.host, options.port), family=family)
    except (OSError, OverflowError) as error:
        parser.exit(1, f"Cannot listen on {options.host} port {options.port}: {error}\nChoose another with --port.\n")
    url = f"http://{Address(options.host, listener.getsockname()[1])}"

    stopping = threading.Event()

    def stop(*_: Any) -> None:
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    if subprocess.call([sys.executable, "-P", "-m", "keywatch", "prepare", "--url", url]):
        return 1
    children = _start_children(listener)
    print(f"Keywatch is at {url}/ (Ctrl-C stops it)", flush=True)
    while not stopping.wait(0.2):
        for child in children:
            if child.process.poll() is not None and time.monotonic() > child.started + RESTART_SECONDS:
                print(
                    f"The {child.name} ended with status {child.process.returncode}. Restarting it.",
                    flush=True,
                )
                child.kill()
                child.start()
    _stop(children)
    return 0


def _start_children(listener: socket.socket) -> list[Child]:
    web = f"gunicorn keywatch.wsgi --bind fd://{listener.fileno()} --threads 8 --log-level warning --no-control-socket"
    celery = "celery --quiet --app keywatch.celery --skip-checks"
    # Paced jobs mostly sleep, so threads serve many of them in little memory. Messages are only doorbells,
    # so a worker may take them all; with a prefetch limit the file broker stalls for seconds.
    worker = f"{celery} worker --pool threads --prefetch-multiplier 0 --without-gossip --without-mingle"
    return [
        Child("web server", web, listener),
        Child("scan worker", f"{worker} --without-heartbeat --queues scans,clock --concurrency 8 -n scans@%h"),
        Child(
            "remedy worker",
            f"{worker} --without-heartbeat --queues remedies,clock --concurrency 4 -n remedies@%h",
        ),
        Child("scheduler", f"{celery} beat"),
    ]


def _stop(children: list[Child]) -> None:
    """Unfinished jobs resume from their checkpoints at the next start, so there is no need to wait for them."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(deadline - time.monotonic(), 0))
        child.kill()
