import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from lab.processes import free_port, wait_for
from lab.programs import postgres_folder
from lab.servers import Missing


@contextmanager
def postgres() -> Iterator[str]:
    """A new server's URL."""
    programs = postgres_folder()
    if not programs:
        raise Missing("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    port = str(free_port())
    with tempfile.TemporaryDirectory(prefix="keywatch-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        create = [
            programs / "initdb",
            "-D",
            folder,
            "-U",
            "keywatch",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(create, user=user, cwd=folder, check=True, capture_output=True)
        run = [programs / "postgres", "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with subprocess.Popen(run, user=user, cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: not subprocess.call([programs / "pg_isready", "-qh", "127.0.0.1", "-p", port]))
                yield f"postgres://keywatch@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(signal.SIGQUIT)
