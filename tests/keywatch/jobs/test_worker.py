from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from keywatch import formats
from keywatch.jobs import worker
from keywatch.jobs.lease import LeaseLost
from keywatch.jobs.models import Job
from keywatch.jobs.queue import JobKind, Lane, enqueue
from scans.models import Instance

pytestmark = pytest.mark.django_db
calls = []
RECORDS = JobKind(f"{__name__}.RECORDS", "test", lambda lease: calls.append(lease.job.subject_id), print)
FAILS = JobKind(f"{__name__}.FAILS", "test", lambda lease: 1 / 0, lambda job, sentence: calls.append(sentence))
CONNECTS = JobKind(f"{__name__}.CONNECTS", "test", RECORDS.run, print, "scans.Instance.pk")
TOO_NEW = JobKind(f"{__name__}.TOO_NEW", "test", lambda lease: formats.require(2, 1, "This checkpoint"), print)
ASKS_AGAIN = JobKind(f"{__name__}.ASKS_AGAIN", "test", lambda lease: enqueue(ASKS_AGAIN, 1), print)


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def test_a_job_asked_for_twice_runs_once_and_urgent_work_goes_first():
    for subject, priority in ((1, 0), (1, 0), (2, 10)):
        enqueue(RECORDS, subject, priority=priority)
    assert [worker.run_next("test") for _ in range(3)] == [True, True, False]
    assert calls == [2, 1]


@pytest.mark.django_db(transaction=True)
def test_of_workers_that_race_one_gets_the_job():
    def claim(_):
        try:
            return worker.claim("test")
        finally:
            connection.close()

    enqueue(RECORDS, 1)
    with ThreadPoolExecutor(8) as threads:
        assert len(list(filter(None, threads.map(claim, range(8))))) == 1


def test_an_abandoned_job_is_taken_over_and_its_old_worker_can_save_nothing():
    enqueue(RECORDS, 1)
    frozen = worker.claim("test")
    frozen.save({"cursor": 7})
    assert worker.claim("test") is None
    Job.objects.update(due_at=timezone.now())
    assert worker.claim("test").job.checkpoint == {"cursor": 7}
    with pytest.raises(LeaseLost):
        frozen.save({"cursor": 8})
    with pytest.raises(LeaseLost), frozen.held():
        pass


def test_a_job_that_keeps_failing_is_given_up_with_a_sentence():
    enqueue(FAILS, 1)
    while Job.objects.update(due_at=timezone.now()):
        worker.run_next("test")
    assert calls == ["The worker failed 6 times in a row. Its log has the cause."]


def test_a_job_asked_for_while_it_runs_is_not_forgotten():
    enqueue(ASKS_AGAIN, 1)
    worker.run_next("test")
    assert worker.claim("test") is not None


@pytest.mark.parametrize(
    "path",
    [
        *(f"scans.jobs.{name}" for name in ("PLAN", "SHARD", "FINISH", "CHECK")),
        *(f"scans.monitoring.{name}" for name in ("inspections.INSPECT", "poll.POLL", "retention.TIDY", "audit.AUDIT")),
        *("scans.snapshots.jobs.READ", "scans.snapshots.pick_ups.LOOK", "scans.watching.job.WATCH"),
        *("remediation.runner.RUNNING", "remediation.planner.PLANNING"),
    ],
)
def test_a_job_that_the_first_release_queued_is_still_run(path):
    Job.objects.create(kind=path, subject_id=0, queue="test")
    worker.run_next("test")
    assert not Job.objects.filter(queue="test").exists()


def claim_all():
    return [lease.job.subject_id for lease in iter(lambda: worker.claim("test"), None)]


def test_a_full_lane_holds_back_only_its_own_jobs():
    for subject in range(30):
        enqueue(RECORDS, subject, lane=Lane("crowded", 2))
    enqueue(RECORDS, 99, lane=Lane("other", 2))
    first = worker.claim("test")
    assert claim_all() == [1, 99]
    worker.run(first)
    assert claim_all() == [2]


def test_a_dead_workers_seat_is_free_again():
    enqueue(RECORDS, 1, lane=Lane("host", 1))
    worker.claim("test")
    enqueue(RECORDS, 2, lane=Lane("host", 1), priority=1)
    assert claim_all() == []
    Job.objects.update(due_at=timezone.now())
    assert claim_all() == [2]


def test_an_instance_with_many_jobs_takes_turns_with_the_others(register, server):
    huge, small = register(server, "huge"), register(server, "small")
    for shard in range(3):
        enqueue(CONNECTS, huge.pk, str(shard))
    enqueue(CONNECTS, small.pk)
    assert claim_all() == [huge.pk, small.pk, huge.pk, huge.pk]


def test_a_job_follows_its_instance_from_zone_to_zone(register, server, settings):
    instance = register(server, network_zone="east")
    enqueue(CONNECTS, instance.pk)
    assert claim_all() == []
    Instance.objects.update(network_zone="west")
    settings.KEYWATCH_ZONE = "east"
    assert claim_all() == []
    settings.KEYWATCH_ZONE = "west"
    lease = worker.claim("test")
    assert not lease.should_yield()
    Instance.objects.update(network_zone="")
    assert lease.should_yield()


def test_a_job_from_before_there_were_zones_keeps_to_its_zone_too(register, server):
    instance = register(server, network_zone="east")
    Job.objects.create(kind=CONNECTS.path, subject_id=instance.pk, queue="test")
    assert ([worker.run_next("test") for _ in range(2)], calls) == ([True, False], [])


@pytest.mark.parametrize("kind", [f"{__name__}.TOO_NEW", "scans.jobs.NOT_INVENTED_YET"])
def test_a_newer_keywatchs_job_is_left_whole_however_often_it_is_tried(kind, caplog):
    Job.objects.create(kind=kind, subject_id=1, queue="test", checkpoint={"format": 2})
    for _ in range(worker.MOST_FAILURES + 2):
        Job.objects.update(due_at=timezone.now())
        assert worker.run_next("test")
    assert list(Job.objects.values_list("checkpoint", "failures", "lease_token")) == [({"format": 2}, 0, "")]
    assert "needs a newer Keywatch" in caplog.text
