from datetime import datetime
from typing import Annotated, Any, Literal

from django.db.models import Prefetch, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from ninja import Field, Query, Router, Schema, Status

from keywatch.access.permissions import user_of, visible
from keywatch.api import Paging, find, list_reply, spelt_out
from scans import export, workflow
from scans.fleet.instance_form import LARGEST_DB
from scans.models import Instance, Scan, ScanPart

router = Router()


class NewScan(Schema):
    instance: int
    pace: Literal["gentle", "full"] = "gentle"
    urgent: bool = False
    match: str = Field("", max_length=500, pattern=r"^[^\x00]*$")
    db: int | None = Field(None, ge=0, le=LARGEST_DB)
    sample: bool = False


class ScanOut(Schema):
    id: int
    instance: int = Field(alias="instance_id")
    state: Annotated[Scan.State, spelt_out(Scan.State)] = Field(
        description="A scan that missed anything ends `failed`, with what it saw."
    )
    complete: bool
    gaps: list[str]
    pace: str
    urgent: bool
    match: str
    db: int | None
    sample: bool
    from_files: bool
    snapshot_at: datetime | None = Field(description="When its RDB files were saved.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: float = Field(alias="progress.share")
    seconds_left: float | None = Field(alias="progress.seconds_left")
    status: str = Field(alias="progress.status")
    keys_scanned: int = Field(alias="progress.keys")
    bytes: int
    big_key_count: int


class ScanPage(Schema):
    items: list[ScanOut]
    count: int


class ScanDetail(ScanOut):
    report: dict[str, Any] = Field(description="As `keywatch scan --json` prints it; the big keys are findings.")


@router.post("/scans", response={201: ScanOut})
def start_scan(request: HttpRequest, given: NewScan) -> Any:
    """If the same scan is under way, you get that one. If another is, a 409."""
    instance = find(request, Instance.objects.all(), given.instance)
    return Status(201, workflow.start(user_of(request), instance, **given.dict(exclude={"instance"})))


@router.get("/scans", response=ScanPage)
def list_scans(
    request: HttpRequest,
    paging: Query[Paging],
    instance: int | None = None,
    state: Annotated[Scan.State, spelt_out(Scan.State)] | None = None,
) -> HttpResponse:
    """Newest first."""
    scans = visible(user_of(request), Scan.objects.all())
    scans = scans.filter(state=state) if state else scans
    scans = scans if instance is None else scans.filter(instance=find(request, Instance.objects.all(), instance))
    # Sorting the IDs alone spares reading every scan of a team.
    page = list(Scan.objects.defer("report").filter(pk__in=scans.values("pk")[paging.offset :][: paging.limit]))
    cached_as: str = "parts_under_way"
    parts: Any = Prefetch("parts", ScanPart.objects.defer("result"), to_attr=cached_as)
    prefetch_related_objects([scan for scan in page if scan.is_unfinished], parts)
    return list_reply(request, ScanOut, page, scans.count())


@router.get("/scans/{int:pk}", response=ScanDetail)
def get_scan(request: HttpRequest, pk: int) -> Scan:
    return find(request, Scan.objects.all(), pk)


@router.post("/scans/{int:pk}/cancel", response=ScanOut)
def cancel_scan(request: HttpRequest, pk: int) -> Scan:
    return workflow.cancel(user_of(request), find(request, Scan.objects.all(), pk))


@router.post("/scans/{int:pk}/urgent", response=ScanOut)
def make_scan_urgent(request: HttpRequest, pk: int) -> Scan:
    return workflow.mark_urgent(user_of(request), find(request, Scan.objects.all(), pk))


@router.get("/scans/{int:pk}/report.html")
def export_scan(request: HttpRequest, pk: int) -> HttpResponse:
    """One self-contained web page."""
    return export.scan_html(find(request, Scan.objects.all(), pk))
