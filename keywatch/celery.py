"""The Celery application. Messages carry no data: workers read what to do from the database."""

import os
from collections.abc import Callable
from typing import NamedTuple

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "keywatch.settings")

# Neither expires, since that would be judged by two hosts' clocks. A late one only makes a worker look.
DOORBELL_TASK, TICK_TASK = "keywatch.doorbell", "keywatch.tick"
# Beat ticks here, and every worker outside a zone listens.
CLOCK_QUEUE = "clock"
TICK_SECONDS = 1

# Celery's own support for Django would load every app into beat, which needs none.
app = Celery("keywatch", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")


class Routine(NamedTuple):
    seconds: float
    run: Callable[[], None]


CHORES: dict[str, Routine] = {}


def every(seconds: float) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Have beat's ticks start a short function that may safely run twice. Use it in an app's `tasks` module."""

    def register(chore: Callable[[], None]) -> Callable[[], None]:
        CHORES[f"{chore.__module__}.{chore.__name__}"] = Routine(seconds, chore)
        return chore

    return register


def bell_of(queue_name: str, zone: str) -> str:
    """The broker's queue for it."""
    return f"{queue_name}-in-{zone}" if zone else queue_name
