import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import psutil

from lab.processes import free_port, wait_for
from lab.programs import postgres_folder
from lab.servers import Missing


class Postgres:
    """A new server, which can be crashed, frozen and started again."""

    def __init__(self) -> None:
        programs = postgres_folder()
        if not programs:
            raise Missing("PostgreSQL is not installed")
        # PostgreSQL refuses to run as root.
        self._programs, self._user = programs, "nobody" if os.geteuid() == 0 else None
        self._folder, self._port = tempfile.mkdtemp(prefix="keywatch-postgres-"), str(free_port())
        self.url = f"postgres://keywatch@127.0.0.1:{self._port}/postgres"
        if self._user:
            shutil.chown(self._folder, self._user)
        create = [programs / "initdb", "-D", self._folder, "-U", "keywatch", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, user=self._user, cwd=self._folder, check=True, capture_output=True)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self) -> None:
        folder, where = self._folder, ["-h", "127.0.0.1", "-p", self._port]
        run = [self._programs / "postgres", "-D", folder, "-k", folder, "-F", *where]
        self.process = subprocess.Popen(run, user=self._user, cwd=folder, stderr=subprocess.DEVNULL)
        wait_for(lambda: not subprocess.call([self._programs / "pg_isready", "-q", *where]), 60, "PostgreSQL")

    def kill(self) -> None:
        """An immediate shutdown: no transaction finishes, and the next start is a crash recovery."""
        self.thaw()
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: int) -> None:
        if self.process.poll() is None:
            self.process.send_signal(number)
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)


@contextmanager
def postgres() -> Iterator[str]:
    """A new server's URL."""
    with Postgres() as server:
        yield server.url
