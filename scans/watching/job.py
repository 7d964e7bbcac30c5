"""The job that runs a watch, and turns what it saw into findings."""

import time
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from keywatch import formats, keynames
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job
from keywatch.jobs.queue import WATCHES, JobKind
from keywatch.keyring import CannotDecrypt
from keywatch.servers.errors import ServerError
from scans import findings
from scans.analysis.shapes import polish, rough_shapes
from scans.hot.deployment import watch_deployment
from scans.hot.merging import HotKey
from scans.hot.node_watch import Options
from scans.hot.ranking import Ranking
from scans.hot.sightings import Sighting
from scans.models import Finding, Instance
from scans.models.hot import HotReading, HotSettings, Watch
from scans.watching import reported

MARKS_FORMAT = 1
EDITED = "The instance's address was changed during the watch."
# Of the worker's time, at most this share goes to adding up reports again.
REPORTS_SHARE = 0.2


def _unfinished(pk: int) -> QuerySet[Watch]:
    return Watch.objects.filter(pk=pk, state__in=Watch.UNFINISHED)


def _end(pk: int, state: str, **fields: Any) -> None:
    _unfinished(pk).update(state=state, finished_at=timezone.now(), **fields)


class _Reports:
    def __init__(self, instance: Instance) -> None:
        self._instance, self._read_again_at = instance, 0.0
        self._sightings: list[Sighting] | None = None

    def __call__(self) -> list[Sighting] | None:
        if (began := time.monotonic()) >= self._read_again_at:
            self._sightings = reported.sightings(self._instance)
            self._read_again_at = began + (time.monotonic() - began) / REPORTS_SHARE
        return self._sightings


def _run(lease: Lease) -> None:
    """After a worker's death it starts again: what was hot a while ago is not what was asked."""
    watch = _unfinished(lease.job.subject_id).first()
    if watch is None:
        return
    instance, began = watch.instance, time.monotonic()
    settings = HotSettings.of(instance)
    formats.require(settings.lfu_marks.get("version", MARKS_FORMAT), MARKS_FORMAT, "The walk of the LFU counters")
    marks = settings.lfu_marks.get("nodes", {})

    def show(ranking: Ranking) -> bool:
        with lease.held():
            is_wanted = _unfinished(watch.pk).update(state=Watch.State.RUNNING, result=ranking.to_json())
        # Only a walk of the LFU counters goes on for longer, and the next watch can take it up.
        return bool(is_wanted) and (time.monotonic() - began < watch.seconds + 1 or not lease.should_yield())

    try:
        options = Options(watch.seconds, settings.allow_monitor, settings.limits, lfu_marks=marks)
        ranking, marks = watch_deployment(instance.target(), options, instance.thresholds(), _Reports(instance), show)
    except (ServerError, CannotDecrypt) as error:
        with lease.held():
            _end(watch.pk, Watch.State.FAILED, status=str(error))
        return
    with lease.held():
        now = Instance.objects.select_for_update(no_key=True).filter(pk=instance.pk).first()
        if now is None or now.address_digest != instance.address_digest:
            _end(watch.pk, Watch.State.FAILED, status=EDITED, result={})
            return
        result = ranking.to_json()
        _store(watch, ranking, result)
        kept = {"lfu_marks": {"version": MARKS_FORMAT, "nodes": marks}}
        created = {**kept, "next_watch_at": settings.next_scheduled()}
        HotSettings.objects.update_or_create(instance=instance, defaults=kept, create_defaults=created)
        _end(watch.pk, Watch.State.SUCCEEDED, result=result, hot_count=len(ranking.hot_keys), complete=ranking.complete)


def _store(watch: Watch, ranking: Ranking, result: dict[str, Any]) -> None:
    instance = watch.instance
    loads = [
        {name: node[name] for name in ("address", "is_primary", "shard", "load")} for node in result["watched_nodes"]
    ]
    findings.upsert(instance, [_finding(key, {"watch": watch.pk, "loads": loads}) for key in ranking.hot_keys])
    seen = {(key.db, keynames.digest(key.name)): key for key in ranking.keys}
    own = instance.findings.filter(kind=Finding.Kind.HOT_KEY)
    readings, cooled = [], []
    for finding in own.filter(state=Finding.State.OPEN) | own.filter(
        key_digest__in=[digest for _, digest in seen][:900]
    ):
        key = seen.get((finding.db, finding.key_digest))
        if key:
            figures = {name: getattr(key, name) for name in ("ops_per_second", "bytes_per_second", "share")}
            readings.append(HotReading(finding=finding, at=timezone.now(), **figures))
        if not (key and key.exceeds) and ranking.would_have_seen(finding.details["source"]):
            cooled.append(finding.pk)
    HotReading.objects.bulk_create(readings)
    findings.resolve(own.filter(pk__in=cooled))


def _finding(key: HotKey, context: dict[str, Any]) -> Finding:
    return Finding(
        kind=Finding.Kind.HOT_KEY,
        db=key.db,
        key=key.name,
        label=keynames.show(key.name, 200),
        pattern=keynames.show(polish(rough_shapes([key.name])[0])),
        node=key.node,
        severity=key.severity,
        type=key.type,
        bytes=key.bytes or 0,
        length=key.length,
        details={**key.to_json(), **context},
    )


def _give_up(job: Job, sentence: str) -> None:
    _end(job.subject_id, Watch.State.FAILED, status=sentence)


WATCH = JobKind("scans.watching.job.WATCH", WATCHES, _run, _give_up, "scans.Watch.instance")
