"""Times beat's chores on the database that the variables name. `fleet.py` runs it, once for each engine.

It is the worst case: every scan and every watch is overdue, every chore falls due in the same tick, and no worker
takes a job away. The ticks go on until all scans have started.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "keywatch.settings"
django.setup()

from django.utils import timezone  # noqa: E402

from keywatch.access.models import Team  # noqa: E402
from keywatch.deployment import startup  # noqa: E402
from keywatch.jobs import chores, queue, worker  # noqa: E402
from keywatch.jobs.models import Job  # noqa: E402
from scans.models import Environment, Instance, Scan, WatchedNode  # noqa: E402
from scans.models.hot import HotSettings  # noqa: E402
from scans.monitoring import poll  # noqa: E402


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def tick() -> dict[str, float]:
    return {name.rpartition(".")[2]: seconds(routine.run) for name, routine in chores.known().items()}


def main(count: int, port: int) -> None:
    startup.prepare()
    past = timezone.now() - timedelta(hours=1)
    shared = {"team": Team.named(), "environment": Environment.default(), "host": "127.0.0.1", "port": port}
    zones = ["", "", "", "east", "west"]
    Instance.objects.bulk_create(
        Instance(name=f"{n}", schedule=f"{n % 12 * 5} 3 * * *", next_scan_at=past, network_zone=zones[n % 5], **shared)
        for n in range(count)
    )
    ticks = []
    while Scan.objects.count() < count:
        HotSettings.objects.update(next_watch_at=past)
        ticks.append(tick())
    Job.objects.update(due_at=past)
    jobs = Job.objects.filter(queue=queue.SCANS).count()
    claim = max(seconds(lambda: worker.claim(queue.SCANS)) for _ in range(5))
    # The first round makes each node's rows, so the second is the usual one.
    for _ in range(2):
        Job.objects.filter(queue=queue.POLLS).exclude(part="0 ").delete()
        polling = seconds(lambda: worker.run_next(queue.POLLS))
        poll.request_poll()
    polling /= WatchedNode.objects.count()
    for _ in range(count // 100):
        tick()
        if not Instance.objects.filter(hot_settings=None).exists():
            break
    HotSettings.objects.update(next_watch_at=None)
    worst = max(ticks, key=lambda times: sum(times.values()))
    found = {"worst": sum(worst.values()), "slowest": max(worst, key=worst.__getitem__), "idle": sum(tick().values())}
    print(json.dumps({**found, "jobs": jobs, "claim": claim, "poll": polling, "chores": worst}))


main(*map(int, sys.argv[1:]))
