"""Which chores a tick of beat starts."""

from collections.abc import Collection
from datetime import timedelta
from functools import cache

from django.utils.module_loading import autodiscover_modules

from keywatch import clock
from keywatch.celery import CHORES, Routine
from keywatch.jobs.models import Chore


@cache
def known() -> dict[str, Routine]:
    autodiscover_modules("tasks")
    return CHORES


def claim_due(running: Collection[str] = ()) -> list[str]:
    """Of the workers that see a chore due, the one that moves its time on gets it."""
    now, times = clock.now(), dict(Chore.objects.values_list("name", "due_at"))
    if new := known().keys() - times.keys():
        Chore.objects.bulk_create([Chore(name, now) for name in sorted(new)], ignore_conflicts=True)
        return claim_due(running)
    claimed = []
    for name, routine in known().items():
        due_at, interval = times[name], timedelta(seconds=routine.seconds)
        # The second case is a clock that was set back.
        if name not in running and not now < due_at <= now + 2 * interval:
            following = due_at + interval if due_at <= now < due_at + interval else now + interval
            claimed += [name] * Chore.objects.filter(name=name, due_at=due_at).update(due_at=following)
    return claimed
