"""The Celery application. Messages carry no data: workers read what to do from the database."""

import os
from collections.abc import Callable

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "keywatch.settings")

# Every worker listens here besides its own queue, so that the clock runs while one kind is busy.
CLOCK_QUEUE = "clock"

app = Celery("keywatch")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

Chore = Callable[[], None]


def every(seconds: float) -> Callable[[Chore], Chore]:
    """Have beat run a short function that may safely run twice. Use it in an app's `tasks` module."""

    def register(chore: Chore) -> Chore:
        name = f"{chore.__module__}.{chore.__name__}"
        app.task(name=name, lazy=False)(chore)
        options = {"queue": CLOCK_QUEUE, "expires": max(seconds, 30)}
        app.conf.beat_schedule[name] = {"task": name, "schedule": seconds, "options": options}
        return chore

    return register
