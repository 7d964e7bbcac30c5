"""`keywatch serve`: run the web server, two workers and beat, and keep them running."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from keywatch.deployment import listening

STOP_SECONDS = 4
RESTART_SECONDS = 1
# Scans keep a process's interpreter busy, so remedies have another.
OTHER_CHILDREN = {"scan worker": "worker scans", "remedy worker": "worker remedies alerts --beat"}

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
    def __init__(self, name: str, command: str, **descriptors: int) -> None:
        self.name, self._command = name, command
        self.start(**descriptors)

    def start(self, **descriptors: int) -> None:
        """Each of `descriptors` is handed over, and named in an option."""
        options = [f"--{name.replace('_', '-')}={number}" for name, number in descriptors.items()]
        # Without the columns of each instruction, a process takes some megabytes less.
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-X",
                "no_debug_ranges",
                "-c",
                _TETHERED,
                "keywatch",
                *self._command.split(),
                *options,
            ],
            stdin=subprocess.PIPE,
            pass_fds=list(descriptors.values()),
            start_new_session=True,
        )
        self.started = time.monotonic()

    def kill(self) -> None:
        """The whole group, since gunicorn's workers outlive a killed master."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def main(arguments: list[str]) -> int:
    parser = listening.parser_for("serve", __doc__)
    options = parser.parse_args(arguments)
    listener = listening.listen(parser, options.host, options.port)
    os.environ["KEYWATCH_SERVED_AT"] = url = listening.url_of(listener)
    stopping = threading.Event()

    def stop(*_: Any) -> None:
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    # The web server migrates the database. The others wait, so that the first page has the processor to itself.
    ready, ready_end = os.pipe()
    web = Child("web server", "web", fd=listener.fileno(), ready_fd=ready_end)
    while not select.select([ready], [], [], 0.1)[0]:
        if stopping.is_set() or web.process.poll() is not None:
            _stop([web])
            return int(not stopping.is_set())
    print(f"Keywatch is at {url}/ (Ctrl-C stops it)", flush=True)
    children = [web, *(Child(name, command) for name, command in OTHER_CHILDREN.items())]
    while not stopping.wait(0.2):
        for child in children:
            if child.process.poll() is not None and time.monotonic() > child.started + RESTART_SECONDS:
                print(f"The {child.name} ended with status {child.process.returncode}. Restarting it.", flush=True)
                child.kill()
                child.start(**({"fd": listener.fileno()} if child is web else {}))
    _stop(children)
    return 0


def _stop(children: list[Child]) -> None:
    """Unfinished jobs resume from their checkpoints at the next start, so there is no need to wait for them."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(deadline - time.monotonic(), 0))
        child.kill()
