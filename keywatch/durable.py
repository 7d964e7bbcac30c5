"""Files that must outlive a crash or a power cut."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def whole_file(path: Path, *, overwrite: bool = False) -> Iterator[IO[bytes]]:
    """Only its owner may read it, and it gets its name once it is whole. A name that is taken is a FileExistsError."""
    # Replacing a symbolic link would leave its target, which other hosts may read, as it was.
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".keywatch-") as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
        flush(draft)
        (os.replace if overwrite else os.link)(draft, path)
    flush(path.parent)


def flush(*paths: Path) -> None:
    """A new name is safe only once the folder that holds it is flushed too."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
