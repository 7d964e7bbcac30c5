"""Backup files, through Django's storage API.

A file, format 1: "KWB", the version byte, then Zstandard data sealed by the keyring under the file's own name.
"""

import hashlib
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import zstandard
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage

from keywatch import durable, units
from keywatch.keyring import CannotDecrypt, key_id_of
from keywatch.refusals import Refusal
from remediation.models import BackupPart
from remediation.steps.halts import Failure

HEADER = b"KWB\x01"
# By default the database shares this disk, and must still be able to record what happened.
RESERVE_BYTES = 128 * 1024**2


def check_room(byte_count: int) -> None:
    """A value takes less room here than in memory. Only a disk can say how much it has."""
    if isinstance(default_storage, FileSystemStorage):
        folder = Path(default_storage.location)
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if byte_count > free - RESERVE_BYTES:
            raise Failure(
                f"The backup may need {units.size(byte_count)}, and its disk has only "
                f"{units.size(max(free - RESERVE_BYTES, 0))} to spare."
            )


def write(request: int, page: int, index: int, data: bytes) -> BackupPart:
    """The row is not saved yet. Names are random, so a worker that lost its lease cannot overwrite a file."""
    name = f"{_folder(request)}/{secrets.token_hex(12)}.kwb"
    try:
        sealed = settings.KEYWATCH_KEYRING.seal(zstandard.compress(data, 1), name.encode())
    except CannotDecrypt as error:
        raise Failure(str(error)) from None
    content = HEADER + sealed
    check_room(len(content))
    try:
        default_storage.save(name, ContentFile(content))
        _flush_to_disk(name)
    # Each storage backend has errors of its own.
    except Exception as error:
        delete([name])
        raise Failure(f"The backup could not be written: {getattr(error, 'strerror', None) or error}.") from error
    part = BackupPart(remediation_id=request, page=page, index=index, file=name, size=len(content))
    part.checksum, part.key_id = hashlib.sha256(content).hexdigest(), key_id_of(sealed)
    return part


def read(part: BackupPart) -> bytes:
    try:
        with default_storage.open(part.file) as file:
            content = file.read()
    except Exception as error:
        raise Failure(f"The backup file {part.file} cannot be read.") from error
    if hashlib.sha256(content).hexdigest() != part.checksum:
        raise Failure(f"The backup file {part.file} is damaged.")
    if not content.startswith(HEADER):
        raise Failure(f"The backup file {part.file} was written by a newer Keywatch.")
    try:
        return zstandard.decompress(settings.KEYWATCH_KEYRING.open(content[len(HEADER) :], part.file.encode()))
    except CannotDecrypt as error:
        raise Failure(str(error)) from None


def delete(names: list[str]) -> None:
    """What this misses goes with the rest of the request's folder."""
    for name in names:
        with suppress(Exception):
            default_storage.delete(name)


def delete_all(request: int) -> None:
    with suppress(FileNotFoundError):
        for name in default_storage.listdir(_folder(request))[1]:
            default_storage.delete(f"{_folder(request)}/{name}")
        default_storage.delete(_folder(request))


def last_request() -> int:
    """The highest number that has a folder."""
    try:
        folders = default_storage.listdir("")[0]
    except FileNotFoundError:
        return 0
    except Exception as error:
        raise Refusal(f"The storage for backups cannot be listed: {error}.") from error
    return max((int(number) for name in folders if (number := name.removeprefix("request-")).isdecimal()), default=0)


def _folder(request: int) -> str:
    return f"request-{request}"


def _flush_to_disk(name: str) -> None:
    """The data is about to be deleted from the server, so the file must outlive a power cut."""
    if isinstance(default_storage, FileSystemStorage):
        path = Path(default_storage.path(name))
        durable.flush(path, path.parent, path.parent.parent)
