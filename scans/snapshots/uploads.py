"""Uploaded files hold values, so they are kept only until they have been read."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.http import HttpRequest, QueryDict
from django.utils import timezone
from django.utils.datastructures import MultiValueDict

from keywatch import keynames, units
from keywatch.access.models import Role
from keywatch.access.permissions import require
from keywatch.refusals import Refusal
from scans.models import Instance, Scan, SnapshotFile
from scans.snapshots import jobs, stores

# A file is stored a moment before its row is, and one that is still arriving keeps changing.
ORPHAN_AGE = timedelta(minutes=10)


class TooLarge(Refusal):
    status = 413


class SizeLimit(FileUploadHandler):
    """First in FILE_UPLOAD_HANDLERS. Of a request that is over the limit, nothing is read."""

    def handle_raw_input(self, input_data: Any, META: Any, content_length: int, *arguments: Any) -> Any:
        return (QueryDict(), MultiValueDict()) if content_length > most_bytes() else None

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None


def most_bytes() -> int:
    return int(settings.KEYWATCH_UPLOAD_LIMIT)


def too_large() -> str:
    limit = units.size(most_bytes())
    return f"An upload may be {limit} at most. Compress the files, or have them picked up from a folder or a bucket."


def receive(user: User, instance: Instance, request: HttpRequest) -> Scan:
    """The files are in the request's field `files`."""
    require(user, Role.DBA, instance, "upload RDB files")
    if int(request.META.get("CONTENT_LENGTH") or 0) > most_bytes():
        raise TooLarge(too_large())
    return _start(user, instance, request.FILES.getlist("files"))


def _start(user: User, instance: Instance, uploads: Sequence[UploadedFile]) -> Scan:
    if not uploads:
        raise Refusal("Choose an RDB file, or one for each shard of a cluster.")
    store = stores.storage(stores.UPLOADS)
    files = [
        SnapshotFile(
            path=store.save(f"{uuid.uuid4().hex}.upload", upload),
            label=keynames.show(str(upload.name).encode()),
            bytes=upload.size or 0,
        )
        for upload in uploads
    ]
    return jobs.start(user, instance, files)


def sweep() -> None:
    """Deletes what a cancelled scan, a deleted instance or a killed process left behind."""
    store, old = stores.storage(stores.UPLOADS), timezone.now() - ORPHAN_AGE
    with suppress(FileNotFoundError):
        names = [name for name in store.listdir("")[1] if ".upload" in name]
        states = dict(
            SnapshotFile.objects.filter(source=stores.UPLOADS, path__in=names).values_list("path", "scan__state")
        )
        for name in names:
            if states[name] not in Scan.UNFINISHED if name in states else store.get_modified_time(name) < old:
                store.delete(name)
