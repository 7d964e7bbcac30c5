from datetime import timedelta

import pytest
from django.utils import timezone

from keywatch import clock
from keywatch.access.models import Team
from keywatch.jobs import queue, worker
from keywatch.jobs.models import Job
from lab.servers import Cluster
from scans import jobs, scheduler, workflow
from scans.models import Environment, Instance, Scan

pytestmark = pytest.mark.django_db


def fleet(size, schedule, due_at):
    shared = {"team": Team.named(), "environment": Environment.default(), "host": "127.0.0.1", "port": 1}
    made = (Instance(name=str(number), schedule=schedule, next_scan_at=due_at, **shared) for number in range(size))
    return Instance.objects.bulk_create(made)


@pytest.mark.parametrize(("schedule", "size", "ticks"), [("0 3 * * *", 1500, 120), ("* * * * *", 120, 6)])
def test_a_crowd_starts_evenly_and_well_before_its_next_run(schedule, size, ticks, monkeypatch):
    due_at, counts = timezone.now().replace(hour=3, minute=0, second=0, microsecond=0), [0]
    fleet(size, schedule, due_at)
    for tick in range(ticks):
        monkeypatch.setattr(clock, "now", lambda tick=tick: due_at + timedelta(seconds=tick * scheduler.TICK_SECONDS))
        scheduler.start_due()
        counts.append(Scan.objects.count() - sum(counts))
    assert (sum(counts), Job.objects.count()) == (size, size)
    assert max(counts) - min(counts[1:]) <= 1


def test_a_backlog_is_bounded_for_each_tick_and_takes_few_queries(django_assert_max_num_queries):
    fleet(600, "0 3 * * *", timezone.now() - timedelta(days=9))
    with django_assert_max_num_queries(25):
        scheduler.start_due()
    assert Scan.objects.count() == scheduler.MOST_STARTS
    for _ in range(4):
        scheduler.start_due()
    assert Scan.objects.count() == 600


def test_an_instance_that_is_being_scanned_is_passed_over_and_a_dead_one_goes_last(cast):
    dead, busy, healthy = fleet(3, "0 3 * * *", timezone.now())
    Instance.objects.filter(pk=dead.pk).update(problem="It did not answer.")
    workflow.start(cast.requester, busy)
    scheduler.start_due()
    assert not Instance.objects.filter(next_scan_at__lte=timezone.now()).exists()
    Job.objects.update(due_at=timezone.now())
    order = [lease.job.instance_id for lease in iter(lambda: worker.claim(queue.SCANS), None)]
    assert (sorted(order), order[-1]) == ([dead.pk, busy.pk, healthy.pk], dead.pk)


def test_only_so_many_shards_on_one_host_are_scanned_at_once_unless_it_is_urgent(cast, register, start, settings):
    settings.KEYWATCH_SCANS_PER_HOST = 2
    scan = workflow.start(cast.requester, register(start(Cluster())))
    worker.run_next(queue.SCANS)
    assert [lease.job.kind for lease in iter(lambda: worker.claim(queue.SCANS), None)] == [jobs.SHARD.path] * 2
    workflow.mark_urgent(cast.requester, scan)
    assert worker.claim(queue.SCANS)
