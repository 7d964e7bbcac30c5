"""Deliver a message, trying again for as long as the cause may pass."""

import logging
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F
from django.utils import timezone

from console.alerts.events import add_events, message_of
from console.alerts.models import TEST, Delivery, Destination
from keywatch import clock
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job
from keywatch.jobs.queue import ALERTS, JobKind, enqueue
from keywatch.keyring import CannotDecrypt
from keywatch.notifications import CHANNELS
from keywatch.notifications.channel import Undelivered

logger = logging.getLogger(__name__)

# Seconds after each failed attempt: about 11 hours in all.
BACK_OFF = (10, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600)
MOST_KEPT, LONGEST_KEPT = 500, timedelta(days=30)
TURNED_OFF = "The destination was turned off."


def queue(
    destination: Destination, topic: str, events: list[dict[str, Any]], at: datetime | None = None, why: str = ""
) -> Delivery:
    """Call it in a transaction."""
    delivery = Delivery(destination=destination, topic=topic, next_attempt_at=at, problem=why, created_at=clock.now())
    add_events(delivery, events)
    delivery.save()
    enqueue(SENDING, delivery.pk, at=at, priority=int(topic == TEST))
    for oldest in destination.deliveries.values_list("pk", flat=True)[MOST_KEPT : MOST_KEPT + 1]:
        destination.deliveries.filter(pk__lte=oldest).exclude(state=Delivery.State.WAITING).delete()
    return delivery


def forget_old() -> None:
    Delivery.objects.filter(created_at__lt=timezone.now() - LONGEST_KEPT).delete()


def _run(lease: Lease) -> float | None:
    waiting = Delivery.objects.filter(pk=lease.job.subject_id, state=Delivery.State.WAITING)
    with lease.held():
        waiting.update(attempts=F("attempts") + 1)
        delivery = waiting.select_related("destination").first()
    if delivery is None:
        return None
    if not delivery.destination.enabled and delivery.topic != TEST:
        _give_up(lease.job, TURNED_OFF)
        return None
    failure, now = _attempt(delivery), clock.now()
    problem, delay = str(failure or ""), _delay(delivery, failure) if failure else None
    # Not under the lease: what has been sent has been sent, whoever holds the job now.
    if delay is None:
        state = Delivery.State.FAILED if failure else Delivery.State.SENT
        waiting.update(state=state, problem=problem, finished_at=now, next_attempt_at=None)
    else:
        waiting.update(problem=problem, next_attempt_at=now + timedelta(seconds=delay))
    Destination.objects.filter(pk=delivery.destination_id).update(tried_at=now, problem=problem)
    if failure:
        logger.warning("Alert %s did not reach destination %s. %s", delivery.pk, delivery.destination_id, problem)
    return delay


def _attempt(delivery: Delivery) -> Undelivered | None:
    try:
        CHANNELS[delivery.destination.channel].send(delivery.destination.endpoint(), message_of(delivery))
    except CannotDecrypt as error:
        return Undelivered(str(error))
    except Undelivered as failure:
        return failure
    return None


def _delay(delivery: Delivery, failure: Undelivered) -> float | None:
    """Whoever pressed the test button is waiting for the answer, so a test is tried once."""
    if not failure.may_pass or delivery.topic == TEST or delivery.attempts > len(BACK_OFF):
        return None
    return min(max(BACK_OFF[delivery.attempts - 1], failure.wait_seconds), BACK_OFF[-1])


def _give_up(job: Job, sentence: str) -> None:
    waiting = Delivery.objects.filter(pk=job.subject_id, state=Delivery.State.WAITING)
    waiting.update(state=Delivery.State.FAILED, problem=sentence, finished_at=clock.now(), next_attempt_at=None)


SENDING = JobKind("console.alerts.sending.SENDING", ALERTS, _run, _give_up)
