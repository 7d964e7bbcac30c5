"""Which events go where, and in how many messages."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Q

from console.alerts import sending
from console.alerts.events import Event, add_events
from console.alerts.models import TEST, Delivery, Destination, Topic
from scans.masking import Masker

# More events of one topic than this, noticed together, make one message.
MOST_APART = 3
# After so many messages in a period, or while so many are being retried, news is gathered for a period.
MOST_PER_PERIOD, MOST_RETRYING, PERIOD = 10, 3, timedelta(minutes=10)
GATHERING = "The destination is busy, so news is being gathered into this one message."

Stored = list[dict[str, Any]]


def sort(events: list[Event], destinations: list[Destination], masker: Masker) -> list[tuple[Destination, str, Stored]]:
    of_team: dict[int | None, list[Event]] = defaultdict(list)
    for event in events:
        assert event.instance
        of_team[event.instance.team_id].append(event)
    mail = []
    for destination in destinations:
        of_topic: dict[str, Stored] = defaultdict(list)
        for event in of_team[destination.team_id] if destination.team_id else events:
            if wanted := event.for_(destination):
                of_topic[wanted.topic].append(wanted.stored(masker))
        mail += [(destination, topic, stored) for topic, stored in of_topic.items()]
    return mail


def post(destination: Destination, topic: str, events: Stored, now: datetime, *, together: bool) -> None:
    """Call it in a transaction."""
    if topic != Topic.DIGEST and _is_busy(destination, now):
        _gather(destination, topic, events, now)
        return
    for batch in [events] if together or len(events) > MOST_APART else [[event] for event in events]:
        sending.queue(destination, topic, batch)


def _is_busy(destination: Destination, now: datetime) -> bool:
    counts = destination.deliveries.exclude(topic=TEST).aggregate(
        recent=Count("pk", filter=Q(created_at__gt=now - PERIOD)),
        retrying=Count("pk", filter=Q(state=Delivery.State.WAITING, attempts__gt=0) & ~Q(problem="")),
    )
    return bool(counts["recent"] >= MOST_PER_PERIOD or counts["retrying"] >= MOST_RETRYING)


def _gather(destination: Destination, topic: str, events: Stored, now: datetime) -> None:
    # The sender counts its attempt before it reads the message, so a row with none can still be added to.
    unsent = destination.deliveries.select_for_update().filter(topic=topic, state=Delivery.State.WAITING, attempts=0)
    if delivery := unsent.first():
        add_events(delivery, events)
        delivery.save()
    else:
        sending.queue(destination, topic, events, at=now + PERIOD, why=GATHERING)
