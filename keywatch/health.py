"""Whether the workers and beat are at work. /healthz, the pages' banner, the metrics and `doctor` all ask here."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from django.db import Error
from django.db.models import Count
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache

from keywatch import clock, units
from keywatch.jobs import presence
from keywatch.jobs.models import Job, Presence, instances
from keywatch.jobs.queue import ALERTS, REMEDIES, SCANS

_WITHOUT = {SCANS: "nothing is scanned or monitored", REMEDIES: "no remedy or undo runs", ALERTS: "no alert is sent"}


class Trouble(NamedTuple):
    """Only `fix` names hosts, since only those who run Keywatch see it."""

    sentence: str
    fix: str
    # Work has stopped, and is not merely at risk.
    is_grave: bool = True
    zone: str = ""


class Status:
    def __init__(self) -> None:
        self._now = clock.now()
        rows = {row.name: row for row in Presence.objects.order_by("name")}
        beat, limit = rows.pop(presence.BEAT, None), self._now - presence.longest_silence()
        self.clock_age = max((self._now - beat.seen_at).total_seconds(), 0) if beat else None
        self.live = [row for row in rows.values() if row.seen_at >= limit]
        self._silent = [row for row in rows.values() if self._now - presence.REMEMBERED < row.seen_at < limit]
        self._working = [row for row in self.live if abs(row.skew_seconds) <= presence.MOST_SKEW_SECONDS]
        self.workers = dict(Counter((queue, row.zone) for row in self._working for queue in row.queues))
        found = [*self._unattended(), *self._silent_beat(), *self._lost_workers(), *self._disagreements()]
        self.troubles = sorted(found, key=lambda trouble: not trouble.is_grave)
        self.problems = [trouble.sentence for trouble in self.troubles if trouble.is_grave]
        self.ok = not self.problems

    @cached_property
    def waiting(self) -> dict[tuple[str, str], int]:
        """Jobs that are due, by queue and zone."""
        counts = Job.objects.filter(due_at__lte=self._now).with_zone().values_list("queue", "runs_in")
        return {(queue, zone): count for queue, zone, count in counts.annotate(Count("pk"))}

    def _unattended(self) -> Iterator[Trouble]:
        needed = {("", queue) for queue in _WITHOUT}
        pinned = instances().exclude(network_zone="").values_list("network_zone", "allow_remediation").distinct()
        for zone, allows_remediation in pinned:
            needed |= {(zone, SCANS), (zone, REMEDIES if allows_remediation else SCANS)}
        for zone in sorted({zone for zone, _ in needed}):
            if missing := [
                queue for queue in _WITHOUT if (zone, queue) in needed and (queue, zone) not in self.workers
            ]:
                *first, last = (_WITHOUT[queue] for queue in missing)
                effects = " and ".join(filter(None, [", ".join(first), last]))
                where, option = (f" in the zone {zone}", f" --zone {zone}") if zone else ("", "")
                sentence = f"No worker is running{where}, so {effects}{' there' * bool(zone)}."
                if any(row.zone == zone for row in self._working):
                    sentence = sentence.replace("No worker", f"No worker for {' or '.join(missing)}")
                yield Trouble(sentence, f"Start `keywatch worker {' '.join(missing)}{option}`.", zone=zone)

    def _silent_beat(self) -> Iterator[Trouble]:
        """It is heard through the workers, so with none of them nothing is known of it."""
        is_silent = self.clock_age is None or self.clock_age > presence.longest_silence().total_seconds()
        if is_silent and any(not row.zone for row in self._working):
            since = "yet" if self.clock_age is None else f"for {units.duration(round(self.clock_age))}"
            sentence = f"The scheduler has not been heard {since}, so nothing scheduled starts."
            yield Trouble(sentence, "Start `keywatch beat`, and see that it and the workers reach the broker.")

    def _lost_workers(self) -> Iterator[Trouble]:
        """Those whose work others still do. One that was started since then counts as a replacement."""
        for lost in self._silent:
            alike = [row for row in self.live if row.zone == lost.zone and set(row.queues) & set(lost.queues)]
            is_replaced = any(row.started_at > lost.seen_at for row in alike)
            is_covered = all((queue, lost.zone) in self.workers for queue in lost.queues)
            if is_covered and not is_replaced and lost.setup:
                sentence = (
                    f"A worker fell silent {units.duration(round((self._now - lost.seen_at).total_seconds()))} ago."
                )
                yield Trouble(f"{sentence} The others have its jobs.", f"See to {lost}.", False, lost.zone)

    def _disagreements(self) -> Iterator[Trouble]:
        for row in self.live:
            if row not in self._working:
                sentence = (
                    f"A worker's clock is {units.duration(round(abs(row.skew_seconds)))} off, so it takes no jobs."
                )
                yield Trouble(sentence, f"Set the clock of {row} to agree with the database's.", False, row.zone)
        setups = {row.name: row.setup for row in self.live if row.setup}
        if len(keys := _by_value(setups, "keys")) > 1:
            fix = f"Give them all the same ones before you rotate. Now: {'; '.join(keys)}."
            yield Trouble("The workers have different encryption keys.", fix, False)
        if len(places := _by_value(setups, "backups")) > 1:
            sentence = "The workers keep backups in different places, so an undo may not find its backup."
            yield Trouble(sentence, f"Give them all one KEYWATCH_BACKUP_URL. Now: {'; '.join(places)}.", False)
        if len(versions := _by_value(setups, "version")) > 1:
            yield Trouble(
                "The workers run different versions.", f"Upgrade them all. Now: {'; '.join(versions)}.", False
            )


def status() -> Status:
    return Status()


@never_cache
def page(request: HttpRequest) -> JsonResponse:
    """With ?live it says only that this process answers, which is what a load balancer should ask."""
    if "live" in request.GET:
        return JsonResponse({"ok": True})
    try:
        found = status()
    except Error:
        return JsonResponse({"ok": False, "detail": "The database cannot be reached."}, status=503)
    # Anyone may ask, so zones go unnamed.
    said = {each.sentence.replace(f"the zone {each.zone}", "a network zone"): each.is_grave for each in found.troubles}
    detail = " ".join(sentence for sentence, is_grave in said.items() if is_grave)
    warnings = [sentence for sentence, is_grave in said.items() if not is_grave]
    answer = {"ok": found.ok, "detail": detail, "warnings": warnings}
    return JsonResponse({"ok": True} if not said else answer, status=200 if found.ok else 503)


def _by_value(setups: dict[str, dict[str, str]], name: str) -> list[str]:
    """A phrase for each value that some worker has."""
    holders = {setup[name]: worker for worker, setup in setups.items() if name in setup}
    return [f"{value} on {worker}" for value, worker in holders.items()]
