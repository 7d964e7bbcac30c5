"""Read what has happened, and turn it into messages.

One job does it, so it never runs twice at once. The messages are stored in the same transaction as the note that
their events have been told, and only while the job's lease holds: a crash or a takeover loses none and doubles none.
"""

import logging

from console.alerts import conditions, digest, raised, routing
from console.alerts.models import Bookmark, Destination, Topic
from keywatch import clock
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job
from keywatch.jobs.queue import ALERTS, JobKind, enqueue
from scans.masking import Masker

logger = logging.getLogger(__name__)


def request_look() -> None:
    if Destination.objects.filter(enabled=True).exists():
        # Ahead of deliveries, which may be many and slow.
        enqueue(NOTICING, 0, priority=10)


def _run(lease: Lease) -> None:
    destinations = list(Destination.objects.filter(enabled=True).select_related("team"))
    if not destinations:
        return
    now, since = clock.now(), min(destination.listening_since for destination in destinations)
    is_first_look = not Bookmark.objects.filter(through__gte=since).exists()
    readings: list[raised.Raised | conditions.Changes] = [raised.read(since, now), *conditions.read(since, now)]
    events = [event for reading in readings for event in reading.events]
    masker = Masker()
    mail = routing.sort(events, destinations, masker)
    due = [each for each in destinations if each.next_digest_at and each.next_digest_at <= now]
    readers = [each for each in due if Topic.DIGEST in each.topics]
    digests = {team: digest.of(team, now).stored(masker) for team in {each.team for each in readers}}
    mail += [(each, Topic.DIGEST, [digests[each.team]]) for each in readers]
    with lease.held():
        for reading in readings:
            reading.remember()
        Destination.objects.filter(pk__in=[each.pk for each in due]).update(next_digest_at=digest.next_after(now))
        for destination, topic, stored in mail:
            routing.post(destination, topic, stored, now, together=is_first_look)


def _give_up(job: Job, sentence: str) -> None:
    logger.error("Alerts are not being noticed. %s", sentence)


NOTICING = JobKind("console.alerts.noticing.NOTICING", ALERTS, _run, _give_up)
