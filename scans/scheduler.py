"""Start the scans that are due. Those due at one moment are spread over the minutes after it."""

import math
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count, Min

from keywatch import clock
from keywatch.jobs.models import Job
from keywatch.jobs.queue import enqueue_new
from scans import jobs, schedules
from scans.models import Instance, Scan

TICK_SECONDS = 5
LONGEST_SPREAD = timedelta(minutes=10)
# A few instances start on time.
LEAST_STARTS, MOST_STARTS = 10, 250
_SCHEDULE = ("schedule", "time_zone", "environment__schedule", "environment__time_zone")


@transaction.atomic
def start_due() -> None:
    """Runs missed while Keywatch was down become one scan. Moving the time on and starting count together."""
    now, chosen = clock.now(), list[Instance]()
    due = Instance.objects.filter(next_scan_at__lte=now)
    crowds = due.values("next_scan_at", *_SCHEDULE).annotate(size=Count("pk"), first=Min("pk"))
    unclaimed = due.select_related("environment").select_for_update(skip_locked=True, no_key=True, of=["self"])
    loners: list[int] = []
    for crowd in crowds.order_by("next_scan_at")[:MOST_STARTS]:
        size, first, room = crowd.pop("size"), crowd.pop("first"), MOST_STARTS - len(chosen) - len(loners)
        if room and size == 1:
            loners.append(first)
        elif room:
            chosen += unclaimed.filter(**crowd).order_by("pk")[: min(_share(crowd, size, now), room)]
    chosen += unclaimed.filter(pk__in=loners)
    if chosen:
        _move_on(chosen, now)
        _start(chosen, now)


def _share(crowd: dict[str, datetime | str], size: int, now: datetime) -> int:
    """How many to start now, so that the last starts well before its next run."""
    due_at = crowd["next_scan_at"]
    assert isinstance(due_at, datetime)
    schedule, zone = (str(crowd[name] or crowd[f"environment__{name}"]) for name in ("schedule", "time_zone"))
    following = schedules.next_run(schedule, zone or "UTC", due_at)
    spread = min(LONGEST_SPREAD, (following - due_at) / 2) if following else LONGEST_SPREAD
    ticks_left = max((due_at + spread - now).total_seconds() / TICK_SECONDS, 1)
    return max(math.ceil(size / ticks_left), LEAST_STARTS)


def _move_on(instances: list[Instance], now: datetime) -> None:
    by_schedule: dict[tuple[str, str], list[int]] = {}
    for instance in instances:
        by_schedule.setdefault((instance.setting("schedule"), instance.zone), []).append(instance.pk)
    for (schedule, zone), ids in by_schedule.items():
        Instance.objects.filter(pk__in=ids).update(next_scan_at=schedules.next_run(schedule, zone, now))


def _start(instances: list[Instance], now: datetime) -> None:
    """An instance has one scan at a time, so the database turns down a second."""
    new = [Scan(instance=each, address_digest=each.address_digest, created_at=now) for each in instances]
    Scan.objects.bulk_create(new, ignore_conflicts=True)
    started = Scan.objects.filter(instance__in=instances, state=Scan.State.PENDING, created_at=now, requested_by=None)
    rows = list(started.order_by("pk").values_list("pk", "instance", "instance__problem"))
    gap = timedelta(seconds=TICK_SECONDS) / max(len(rows), 5 * LEAST_STARTS)
    # An instance that did not answer last time goes after those that did.
    planned = [
        Job(subject_id=scan, instance_id=instance, priority=-bool(problem), due_at=now + place * gap)
        for place, (scan, instance, problem) in enumerate(rows)
    ]
    enqueue_new(jobs.PLAN, planned)
