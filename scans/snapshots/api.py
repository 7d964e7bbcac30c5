from datetime import datetime
from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from keywatch.access.permissions import user_of
from keywatch.api import find, spelt_out
from scans.api.scans import ScanOut
from scans.masking import holds_no_names
from scans.models import Instance, PickUp, Scan
from scans.snapshots import pick_ups, stores, uploads

router = Router(tags=["RDB files"])
# Described by hand, since a declared parameter would be read before the caller's role and the size are checked.
_FILES = {"type": "object", "properties": {"files": {"type": "array", "items": {"type": "string", "format": "binary"}}}}
_UPLOAD = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FILES}}}}


class PickUpIn(Schema):
    source: str = Field(description="A name in KEYWATCH_RDB_SOURCES.")
    patterns: list[str] = Field(description="A glob for each shard.", examples=[["shop/*/dump.rdb.gz"]])
    schedule: str = "0 * * * *"


class PickUpOut(PickUpIn):
    next_at: datetime | None
    looked_at: datetime | None
    outcome: str
    has_failed: bool
    looking: bool

    @staticmethod
    def resolve_looking(pick_up: PickUp) -> bool:
        return pick_ups.is_looking(pick_up)

    @staticmethod
    def resolve_patterns(pick_up: PickUp) -> list[str]:
        return pick_up.patterns.splitlines()


class FileOut(Schema):
    file: str = Field(alias="label")
    source: str = Field(description="Empty for an upload.")
    bytes: int


class SnapshotOut(ScanOut):
    files: list[FileOut]


def _instance(request: HttpRequest, pk: int) -> Instance:
    return find(request, Instance.objects.all(), pk)


def _of_pick_up(request: HttpRequest, pk: int) -> Instance:
    """A pick-up's patterns are about files."""
    holds_no_names(request)
    return _instance(request, pk)


@router.get("/rdb-sources")
def rdb_sources(request: HttpRequest) -> dict[str, Any]:
    """How large an upload may be and, for site admins, the places that files can be picked up from."""
    names = stores.source_names() if user_of(request).is_superuser else []
    return {"items": names, "count": len(names), "upload_limit_bytes": uploads.most_bytes()}


@router.get("/instances/{int:pk}/snapshots", response=list[SnapshotOut])
@paginate
def list_snapshots(
    request: HttpRequest, pk: int, state: Annotated[Scan.State, spelt_out(Scan.State)] | None = None
) -> QuerySet[Scan]:
    """The scans that read RDB files, newest first."""
    scans = _instance(request, pk).scans.filter(from_files=True, **{"state": state} if state else {})
    return scans.defer("report").prefetch_related("files")


@router.post("/instances/{int:pk}/snapshots", response={201: ScanOut}, openapi_extra=_UPLOAD)
def upload_snapshot(request: HttpRequest, pk: int) -> Any:
    """One file, or one for each shard. They are deleted once read. Over the size limit, a 413."""
    return Status(201, uploads.receive(user_of(request), _instance(request, pk), request))


@router.get("/instances/{int:pk}/pick-up", response=PickUpOut)
def get_pick_up(request: HttpRequest, pk: int) -> PickUp:
    return get_object_or_404(PickUp, instance=_of_pick_up(request, pk))


@router.put("/instances/{int:pk}/pick-up", response=PickUpOut)
def set_pick_up(request: HttpRequest, pk: int, given: PickUpIn) -> PickUp:
    """For site admins."""
    form = pick_ups.PickUpForm({**given.dict(), "patterns": "\n".join(given.patterns)})
    return pick_ups.save(user_of(request), _of_pick_up(request, pk), form)


@router.delete("/instances/{int:pk}/pick-up", response={204: None})
def remove_pick_up(request: HttpRequest, pk: int) -> Any:
    pick_ups.remove(user_of(request), _instance(request, pk))
    return Status(204, None)


@router.post("/instances/{int:pk}/pick-up/now", response={202: PickUpOut})
def pick_up_now(request: HttpRequest, pk: int) -> Any:
    return Status(202, pick_ups.look_now(user_of(request), _of_pick_up(request, pk)))
