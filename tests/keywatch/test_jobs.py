from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from keywatch.jobs import worker
from keywatch.jobs.lease import LeaseLost
from keywatch.jobs.models import Job
from keywatch.jobs.queue import JobKind, enqueue

pytestmark = pytest.mark.django_db
calls = []
RECORDS = JobKind(f"{__name__}.RECORDS", "test", lambda lease: calls.append(lease.job.subject_id), print)
FAILS = JobKind(f"{__name__}.FAILS", "test", lambda lease: 1 / 0, lambda job, sentence: calls.append(sentence))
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
