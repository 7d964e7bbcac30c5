"""Tick, so that workers start what is scheduled. It needs only the broker, and a second one does no harm."""

import argparse
import logging.config
import signal
import sys
from typing import Any

from celery.beat import Scheduler, SchedulingError, Service
from django.conf import settings

from keywatch.celery import CLOCK_QUEUE, TICK_SECONDS, TICK_TASK, app

logger = logging.getLogger(__name__)


class Ticker(Scheduler):
    """Celery's own logs two tracebacks for every tick that the broker misses."""

    _is_failing = False

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            self.apply_async(entry, producer=producer, advance=False)
        except SchedulingError as error:
            if not self._is_failing:
                logger.error("The broker cannot be reached, so nothing scheduled starts: %s", error.__context__)
            self._is_failing = True
        else:
            self._is_failing = False


def tick_forever() -> None:
    app.conf.beat_schedule["tick"] = {"task": TICK_TASK, "schedule": TICK_SECONDS, "options": {"queue": CLOCK_QUEUE}}
    Service(app, scheduler_cls=Ticker).start()


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(prog="keywatch beat", description=__doc__).parse_args(arguments)
    logging.config.dictConfig(settings.LOGGING)
    # It has nothing to save. As a container's first process it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *ignored: sys.exit())
    tick_forever()
    return 0
