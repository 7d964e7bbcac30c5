"""The API for load, the slow log, the server audit, and inspecting a key."""

from base64 import b64decode, b64encode
from datetime import timedelta
from typing import Annotated, Any

from django.db.models import F, OuterRef, Subquery
from django.http import HttpRequest
from django.utils import timezone
from ninja import Field, Query, Router, Schema
from ninja.pagination import paginate

from keywatch import keynames
from keywatch.access.models import Role
from keywatch.access.permissions import require, user_of, visible
from keywatch.api import find, spelt_out
from keywatch.refusals import Refusal
from scans.models import Finding, Inspection, Instance, LoadSample
from scans.monitoring import audit, inspections, outcomes, samples, slow_commands

router = Router(tags=["Diagnostics"])

_REPORTED = ("node", "type", "encoding", "ttl_ms", "length", "memory_bytes", "memory_exact", "exact", "notes")
_OF_NODE = ("address", "is_primary", "polled_at", "load_problem", "slow_log_problem")
_OF_INSPECTION = ("id", "db", "state", "status", "urgent", "created_at", "finished_at")


class InspectionRequest(Schema):
    instance: int
    db: int | None = None
    key: str | None = None
    key_base64: str | None = None
    finding: int | None = Field(None, description="In place of a name. This works where key names are masked.")
    urgent: bool = False


def _instance(request: HttpRequest, pk: int) -> Instance:
    return find(request, Instance.objects.all(), pk)


def _name(key: bytes) -> dict[str, str]:
    return {"key": keynames.show(key), "key_base64": b64encode(key).decode()}


@router.get("instances/{int:pk}/load", response=list[dict[str, Any]])
@paginate
def load(
    request: HttpRequest,
    pk: int,
    hours: Annotated[float, Query(gt=0, le=2160)] = 1,
    node: Annotated[str, Query(pattern=r"^[^\x00]*$")] = "",
) -> Any:
    """Oldest first. Rates are per second, memory is in bytes, and null is unknown."""
    rows = LoadSample.objects.filter(node__instance=_instance(request, pk))
    rows = rows.filter(at__gte=timezone.now() - timedelta(hours=hours), **({"node__address": node} if node else {}))
    return rows.order_by("at", "pk").values("at", "seconds", *samples.FIGURES, address=F("node__address"))


@router.get("instances/{int:pk}/nodes")
def nodes(request: HttpRequest, pk: int) -> dict[str, Any]:
    """Each node with its latest load. `gaps` says why there may be more nodes."""
    instance = _instance(request, pk)
    current = samples.current_nodes(instance)
    newest = LoadSample.objects.filter(node=OuterRef("pk")).order_by("-at").values("pk")[:1]
    known = list(instance.watched_nodes.annotate(sample=Subquery(newest)))
    rows = LoadSample.objects.filter(pk__in=[node.sample for node in known]).values("node", "at", *samples.FIGURES)
    latest = {row.pop("node"): row for row in map(dict, rows)}
    items = [
        {
            **{name: getattr(node, name) for name in _OF_NODE},
            "is_current": node in current,
            "load": latest.get(node.pk),
        }
        for node in known
    ]
    return {"items": items, "count": len(items), "gaps": samples.unseen(current)}


def _tallies(tallies: list[slow_commands.Tally]) -> list[dict[str, Any]]:
    return [
        {
            **{name: getattr(tally, name) for name in ("command", "times", "seconds", "worst_seconds", "last_at")},
            **({} if tally.key is None else _name(tally.key)),
            "callers": tally.callers,
            "summary": tally.sentence,
            "findings": [finding.pk for finding in tally.findings],
        }
        for tally in tallies
    ]


@router.get("instances/{int:pk}/slow-log")
def slow_log(request: HttpRequest, pk: int) -> dict[str, Any]:
    """The last seven days, costliest first. `gaps` says why counts may be too low."""
    instance = _instance(request, pk)
    return {
        "gaps": slow_commands.gaps(instance),
        "commands": _tallies(slow_commands.by_command(instance)),
        "keys": _tallies(slow_commands.by_key(instance)),
        "keys_callers": _tallies(slow_commands.keys_callers(instance)),
        "own_commands": _tallies(slow_commands.by_command(instance, own=True)),
    }


@router.get("findings/{int:pk}/slow-log")
def finding_slow_log(request: HttpRequest, pk: int) -> dict[str, Any]:
    finding = find(request, Finding.objects.all(), pk)
    items = _tallies(slow_commands.evidence(finding))
    return {"items": items, "count": len(items), "gaps": slow_commands.gaps(finding.instance)}


@router.get("instances/{int:pk}/audit")
def server_audit(request: HttpRequest, pk: int) -> dict[str, Any]:
    """A check's `state` is "passed", "problem", "unknown" or "not run"."""
    instance = _instance(request, pk)
    items = [
        {
            "check": check.name,
            "state": check.state,
            "checked_at": check.run and check.run.at,
            "gaps": check.run.gaps if check.run else [],
            "notes": check.run.notes if check.run else [],
            "findings": [{"id": each.pk, "headline": each.label, **each.details} for each in check.findings],
        }
        for check in outcomes.standings(instance)
    ]
    return {"items": items, "count": len(items), "running": audit.is_under_way(instance)}


@router.post("instances/{int:pk}/audit")
def audit_now(request: HttpRequest, pk: int) -> dict[str, Any]:
    """Audit and poll now. It is done when `running` is false."""
    audit.request_audit(user_of(request), _instance(request, pk))
    return server_audit(request, pk)


def _listed(inspection: Inspection) -> dict[str, Any]:
    return {
        **{name: getattr(inspection, name) for name in _OF_INSPECTION},
        "instance": inspection.instance_id,
        "requested_by": inspection.requested_by.username,
        **_name(bytes(inspection.key)),
    }


def _inspection(inspection: Inspection) -> dict[str, Any]:
    report, is_done = inspections.report_of(inspection), inspection.state == Inspection.State.SUCCEEDED
    is_string, key = is_done and report.type == "string", bytes(inspection.key)
    return {
        **_listed(inspection),
        "finding": Finding.of_key(inspection.instance, inspection.db, key).values_list("pk", flat=True).first(),
        "progress": 1 if is_done else report.share,
        **{name: getattr(report, name) for name in _REPORTED},
        "data_bytes": report.data_bytes if is_done else None,
        "largest": [{"bytes": size, "element": label or None} for size, label in report.largest],
        "format": report.format,
        "java_serialised": report.is_java if is_string else None,
        "compressed_bytes": report.compressed_bytes if is_string else None,
    }


def _key_of(body: InspectionRequest) -> bytes:
    try:
        return keynames.parse(body.key) if body.key is not None else b64decode(body.key_base64 or "", validate=True)
    except ValueError:
        raise Refusal("key is not valid text." if body.key else "key_base64 is not Base64.") from None


@router.post("inspections")
def inspect_key(request: HttpRequest, body: InspectionRequest) -> dict[str, Any]:
    instance = _instance(request, body.instance)
    if sum(given is not None for given in (body.key, body.key_base64, body.finding)) != 1:
        raise Refusal("Give one of key, key_base64 and finding.")
    db: int | None
    if body.finding is None:
        db, key = body.db, _key_of(body)
    else:
        finding = find(request, instance.findings.filter(kind__in=Finding.KEY_KINDS), body.finding)
        db, key = finding.db, bytes(finding.key)
    return _inspection(inspections.request_inspection(user_of(request), instance, db, key, body.urgent))


@router.get("inspections")
def list_inspections(
    request: HttpRequest,
    instance: int | None = None,
    state: Annotated[Inspection.State, spelt_out(Inspection.State)] | None = None,
    limit: int = Query(100, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=2**31),
) -> dict[str, Any]:
    """For DBAs. Newest first."""
    rows = visible(user_of(request), Inspection.objects.filter(**{"state": state} if state else {}), Role.DBA)
    rows = rows if instance is None else rows.filter(instance=_instance(request, instance))
    page = rows.select_related("requested_by").defer("report")[offset : offset + limit]
    return {"items": [_listed(each) for each in page], "count": rows.count()}


@router.get("inspections/{int:pk}")
def inspection(request: HttpRequest, pk: int) -> dict[str, Any]:
    found = find(request, Inspection.objects.all(), pk)
    require(user_of(request), Role.DBA, found, "see an inspection")
    return _inspection(found)


@router.post("inspections/{int:pk}/cancel")
def cancel_inspection(request: HttpRequest, pk: int) -> dict[str, Any]:
    inspections.cancel(user_of(request), find(request, Inspection.objects.all(), pk))
    return inspection(request, pk)
