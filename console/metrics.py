"""/metrics, for Prometheus. Labels name teams, instances and queues, and never a key or a pattern."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Count, Min, Q, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.gzip import gzip_page
from django.views.decorators.http import require_safe
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from console.alerts.models import Destination
from keywatch import health
from keywatch.access.models import Team
from keywatch.access.permissions import visible
from keywatch.access.tokens import user_with_token
from keywatch.jobs.queue import ALERTS, DUTIES
from remediation.models import Remediation, State, Stop
from remediation.models.remediation import OPEN
from scans.models import Instance

Row = dict[str, Any]
Samples = Iterable[tuple[Iterable[str], float | datetime | None]]

# Each is left out where it is unknown.
_OF_INSTANCE: tuple[tuple[str, str, Callable[[Row], Any]], ...] = (
    ("instance_up", "Whether it answered the last check.", lambda row: row["checked_at"] and not row["problem"]),
    ("instance_risk", "From 0 to 100, as the overview ranks it.", lambda row: row["risk"]),
    ("findings", "Open findings that are neither snoozed nor accepted.", lambda row: row["findings"]),
    ("serious_findings", "Those of high or critical severity.", lambda row: row["serious_findings"]),
    ("scanned_bytes", "The size of all keys, by the last complete scan.", lambda row: row["bytes"]),
    ("scan_finished_timestamp_seconds", "When the last scan ended.", lambda row: row["scanned_at"]),
    ("scan_failed", "Whether the last scan failed or was incomplete.", lambda row: row["scan_failed"]),
    ("scan_overdue", "Whether a scheduled scan is overdue.", lambda row: row["scan_overdue"]),
    ("memory_used_bytes", "Memory in use on the fullest primary.", lambda row: row["used_bytes"]),
    ("memory_max_bytes", "That primary's maxmemory.", lambda row: row["max_bytes"] or None),
    (
        "memory_evicts",
        "Whether it evicts any key when full.",
        lambda row: row["is_cache"] if row["max_bytes"] else None,
    ),
    ("memory_full_timestamp_seconds", "When a primary is forecast to reach maxmemory.", lambda row: row["full_at"]),
)
_OUTLOOK = (
    "risk findings serious_findings bytes scanned_at scan_failed scan_overdue used_bytes max_bytes is_cache full_at"
)


@require_safe
@never_cache
@gzip_page
def page(request: HttpRequest) -> HttpResponse:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    user = user_with_token(token.strip()) if scheme.lower() == "bearer" else None
    if user is None:
        refusal = "Send an API token as `Authorization: Bearer TOKEN`.\n"
        return HttpResponse(refusal, "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(_Figures(user)), CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def __init__(self, user: User) -> None:
        self._user = user

    def collect(self) -> Iterator[GaugeMetricFamily]:
        own = {name: name for name in ("name", "team__name", "environment__name", "checked_at", "problem")}
        own |= {"zone": "network_zone"} | {name: f"outlook__{name}" for name in _OUTLOOK.split()}
        values = visible(self._user, Instance.objects.order_by("pk")).values_list(*own.values())
        rows = [dict(zip(own, each, strict=True)) for each in values]
        # Not `instance`, which Prometheus sets to the address that it scrapes.
        labelled = [((row["team__name"], row["name"]), row) for row in rows]
        places = (((*labels, row["environment__name"]), 1) for labels, row in labelled)
        yield _gauge("instance_info", "Always 1.", "team instance_name environment", places)
        for name, meaning, value in _OF_INSTANCE:
            yield _gauge(name, meaning, "team instance_name", ((labels, value(row)) for labels, row in labelled))
        teams = dict(visible(self._user, Team.objects.all()).values_list("pk", "name"))
        yield from self._requests(teams)
        yield self._destinations(teams)
        yield from _workers({row["zone"] for row in rows})

    def _requests(self, teams: dict[int, str]) -> Iterator[GaugeMetricFamily]:
        yesterday = timezone.now() - timedelta(days=1)
        figures = {state.value: Count("pk", filter=Q(state=state)) for state in OPEN} | {
            "oldest": Min("planned_at", filter=Q(state=State.PENDING)),
            "failed": Count("pk", filter=Q(state=State.FAILED, finished_at__gt=yesterday)),
            "tombstones": Count("pk", filter=~Q(tombstone="") & ~Q(state=State.RUNNING)),
            "freed": Sum("freed_bytes", filter=~Q(state=State.UNDONE)),
        }
        rows = visible(self._user, Remediation.objects.order_by()).values("instance__team").annotate(**figures)
        found = {row["instance__team"]: row for row in rows}
        of_team: dict[str, Row] = {name: found.get(pk, {}) for pk, name in teams.items()}
        states = (((team, state), row.get(state, 0)) for team, row in of_team.items() for state in OPEN)
        yield _gauge("requests", "Open requests.", "team state", states)
        oldest = (([team], row.get("oldest")) for team, row in of_team.items())
        yield _gauge("approval_wanted_timestamp_seconds", "Since when the oldest request has waited.", "team", oldest)
        for name, meaning, field in (
            ("requests_failed_last_day", "Requests that failed in the last 24 hours.", "failed"),
            ("tombstones_left", "Requests that left a tombstone on a server.", "tombstones"),
            ("freed_bytes", "Memory that remedies have freed, by estimate, less what was undone.", "freed"),
        ):
            yield _gauge(name, meaning, "team", (([team], row.get(field) or 0) for team, row in of_team.items()))
        yield _gauge("remedies_stopped", "Whether the stop switch is pulled.", "", [([], Stop.objects.exists())])

    def _destinations(self, teams: dict[int, str]) -> GaugeMetricFamily:
        failing = visible(self._user, Destination.objects.filter(enabled=True).exclude(problem="")).order_by()
        counts = dict(failing.values_list("team").annotate(Count("pk")))
        names: dict[Any, str] = {**teams, None: ""} if self._user.is_superuser else {**teams}
        samples = (([name], counts.get(pk, 0)) for pk, name in names.items())
        return _gauge("alert_destinations_failing", "Destinations whose last delivery failed.", "team", samples)


def _workers(zones: set[str]) -> Iterator[GaugeMetricFamily]:
    status = health.status()
    queues = [queue for own in DUTIES.values() for queue in own]
    # Alerts belong to no zone.
    places = [(queue, zone) for zone in sorted({"", *zones}) for queue in queues if not (zone and queue == ALERTS)]
    is_healthy = not any(trouble.is_grave and trouble.zone in {"", *zones} for trouble in status.troubles)
    yield _gauge("healthy", "Whether the scheduler and every needed worker are at work.", "", [([], is_healthy)])
    yield _gauge("workers", "Live workers.", "queue zone", ((at, status.workers.get(at, 0)) for at in places))
    yield _gauge(
        "jobs_due", "Jobs that wait for a worker.", "queue zone", ((at, status.waiting.get(at, 0)) for at in places)
    )
    yield _gauge("scheduler_silence_seconds", "Time since the scheduler was heard.", "", [([], status.clock_age)])


def _gauge(name: str, meaning: str, labels: str, samples: Samples) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"keywatch_{name}", meaning, labels=labels.split())
    for values, value in samples:
        if value is not None:
            family.add_metric([*map(str, values)], value.timestamp() if isinstance(value, datetime) else value)
    return family
