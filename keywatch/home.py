"""The folder that holds Keywatch's own state."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path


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
        # A link is atomic and never overwrites, so processes that start together agree on one secret.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(48), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()
