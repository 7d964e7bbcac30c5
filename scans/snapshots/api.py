from datetime import datetime
from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status

from keywatch.access.permissions import user_of
from keywatch.api import find
from scans.models import Instance, PickUp
from scans.schemas import ScanOut
from scans.snapshots import pick_ups, uploads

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

    @staticmethod
    def resolve_patterns(pick_up: PickUp) -> list[str]:
        return pick_up.patterns.splitlines()


def _instance(request: HttpRequest, pk: int) -> Instance:
    return find(request, Instance.objects.all(), pk)


@router.post("/instances/{int:pk}/snapshots", response={201: ScanOut}, openapi_extra=_UPLOAD)
def upload_snapshot(request: HttpRequest, pk: int) -> Any:
    """One file, or one for each shard. They are deleted once read. Over the size limit, a 413."""
    return Status(201, uploads.receive(user_of(request), _instance(request, pk), request))


@router.get("/instances/{int:pk}/pick-up", response=PickUpOut)
def get_pick_up(request: HttpRequest, pk: int) -> PickUp:
    return get_object_or_404(PickUp, instance=_instance(request, pk))


@router.put("/instances/{int:pk}/pick-up", response=PickUpOut)
def set_pick_up(request: HttpRequest, pk: int, given: PickUpIn) -> PickUp:
    """For site admins."""
    form = pick_ups.PickUpForm({**given.dict(), "patterns": "\n".join(given.patterns)})
    return pick_ups.save(user_of(request), _instance(request, pk), form)


@router.delete("/instances/{int:pk}/pick-up", response={204: None})
def remove_pick_up(request: HttpRequest, pk: int) -> Any:
    pick_ups.remove(user_of(request), _instance(request, pk))
    return Status(204, None)


@router.post("/instances/{int:pk}/pick-up/now", response={202: PickUpOut})
def pick_up_now(request: HttpRequest, pk: int) -> Any:
    return Status(202, pick_ups.look_now(user_of(request), _instance(request, pk)))
