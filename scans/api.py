from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from ninja import Query, Router, Status
from ninja.pagination import paginate

from keywatch.access.permissions import user_of, visible
from keywatch.api import find
from scans import export, schemas, workflow
from scans.fleet import registration
from scans.models import Finding, Instance, Scan

router = Router(tags=["scans"])
router.add_router("", "scans.monitoring.api.router")
router.add_router("", "scans.snapshots.api.router")
router.add_router("", "scans.watching.api.router")


@router.post("/instances", response={201: schemas.InstanceDetail})
def register_instance(request: HttpRequest, given: schemas.NewInstance) -> Any:
    """The connection is tested first. A failure is a 400 that names the cause."""
    user = user_of(request)
    return Status(201, registration.save(user, registration.form_for(user, given.dict(exclude_unset=True))))


@router.get("/instances", response=list[schemas.InstanceOut])
@paginate
def list_instances(request: HttpRequest) -> QuerySet[Instance]:
    return visible(user_of(request), Instance.objects.select_related("team", "environment").order_by("pk"))


@router.get("/instances/{int:pk}", response=schemas.InstanceDetail)
def get_instance(request: HttpRequest, pk: int) -> Instance:
    return find(request, Instance.objects.all(), pk)


@router.patch("/instances/{int:pk}", response=schemas.InstanceDetail)
def change_instance(request: HttpRequest, pk: int, given: schemas.InstanceChanges) -> Instance:
    user, instance = user_of(request), find(request, Instance.objects.all(), pk)
    return registration.save(user, registration.form_for(user, given.dict(exclude_unset=True), instance))


@router.post("/scans", response={201: schemas.ScanOut})
def start_scan(request: HttpRequest, given: schemas.NewScan) -> Any:
    """If the same scan is under way, you get that one. If another is, a 409."""
    instance = find(request, Instance.objects.all(), given.instance)
    return Status(201, workflow.start(user_of(request), instance, **given.dict(exclude={"instance"})))


@router.get("/scans", response=list[schemas.ScanOut])
@paginate
def list_scans(request: HttpRequest, instance: int | None = None) -> QuerySet[Scan]:
    scans = visible(user_of(request), Scan.objects.defer("report"))
    return scans if instance is None else scans.filter(instance=find(request, Instance.objects.all(), instance))


@router.get("/scans/{int:pk}", response=schemas.ScanDetail)
def get_scan(request: HttpRequest, pk: int) -> Scan:
    return find(request, Scan.objects.all(), pk)


@router.post("/scans/{int:pk}/cancel", response=schemas.ScanOut)
def cancel_scan(request: HttpRequest, pk: int) -> Scan:
    return workflow.cancel(user_of(request), find(request, Scan.objects.all(), pk))


@router.post("/scans/{int:pk}/urgent", response=schemas.ScanOut)
def make_scan_urgent(request: HttpRequest, pk: int) -> Scan:
    return workflow.mark_urgent(user_of(request), find(request, Scan.objects.all(), pk))


@router.get("/findings", response=schemas.FindingPage)
def list_findings(
    request: HttpRequest,
    filters: Query[schemas.FindingFilters],
    limit: int = Query(settings.NINJA_PAGINATION_PER_PAGE, ge=1, le=settings.NINJA_PAGINATION_MAX_LIMIT),
    offset: int = Query(0, ge=0, le=2**31),
) -> Any:
    """Worst first."""
    findings = _findings(request, filters)
    page = findings.select_related("instance")[offset : offset + limit]
    return {"items": [export.finding_data(finding) for finding in page], "count": findings.count()}


@router.get("/findings.csv")
def download_findings(request: HttpRequest, filters: Query[schemas.FindingFilters]) -> StreamingHttpResponse:
    return export.findings_csv(_findings(request, filters))


@router.get("/findings/{int:pk}", response=schemas.FindingDetail)
def get_finding(request: HttpRequest, pk: int) -> Any:
    finding = find(request, Finding.objects.all(), pk)
    return {**export.finding_data(finding), "history": list(finding.observations.all())}


def _findings(request: HttpRequest, filters: schemas.FindingFilters) -> QuerySet[Finding]:
    conditions = filters.dict(exclude_none=True, exclude={"state"} if filters.state == "all" else None)
    return visible(user_of(request), Finding.objects.filter(**conditions))
