"""The folder that holds Keywatch's own state."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from keywatch import durable


def folder(name: str = "") -> Path:
    home = Path(os.environ.get("KEYWATCH_HOME") or "~/.keywatch").expanduser().absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / name).mkdir(mode=0o700, exist_ok=True)
    return home / name


def secret(name: str, place: str | Path | None = None) -> str:
    """The contents of a random file in the home, or in `place`, made on first use."""
    path = Path(place or folder(), name)
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Processes that start together agree on the first one written.
        with suppress(FileExistsError), durable.whole_file(path) as file:
            file.write(f"{secrets.token_urlsafe(48)}\n".encode())
    return path.read_text().strip()
