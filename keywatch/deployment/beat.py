"""Tick, so that workers start what is scheduled. It needs only the broker, and a second one does no harm."""

import argparse
import logging.config

from celery.signals import setup_logging
from django.conf import settings

from keywatch.celery import CLOCK_QUEUE, TICK_SECONDS, TICK_TASK, app


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(prog="keywatch beat", description=__doc__).parse_args(arguments)
    setup_logging.connect(lambda **ignored: logging.config.dictConfig(settings.LOGGING), weak=False)
    app.conf.beat_schedule["tick"] = {"task": TICK_TASK, "schedule": TICK_SECONDS, "options": {"queue": CLOCK_QUEUE}}
    app.Beat(quiet=True, socket_timeout=None).run()  # type: ignore[call-arg]
    return 0
