"""Run jobs. Start as many of these as you like, on any hosts."""

import argparse
import gc
import os
import re
import sys
import threading

import django
from celery.signals import setup_logging
from django.conf import settings
from django.core.management import CommandError

from keywatch.celery import CLOCK_QUEUE, DOORBELL_TASK, TICK_TASK, app, bell_of
from keywatch.deployment import beat


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="keywatch worker", description=__doc__)
    parser.add_argument("duties", nargs="*", metavar="DUTY", help="scans, remedies or alerts (default: all three)")
    parser.add_argument("--zone", help="work only for the instances of this network zone")
    parser.add_argument("--beat", action="store_true", help="be the scheduler too, which saves a process")
    given = parser.parse_args(arguments)
    if given.zone is not None:
        os.environ["KEYWATCH_ZONE"] = given.zone
    if not re.fullmatch(r"[\w-]{0,30}", os.environ.get("KEYWATCH_ZONE", "").strip(), re.ASCII):
        parser.error("a zone's name has at most 30 letters, digits, hyphens and underscores")
    gc.disable()
    django.setup()
    from keywatch.jobs.queue import DUTIES

    if unknown := set(given.duties) - DUTIES.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(DUTIES)}")
    try:
        return _work([duty for duty in DUTIES if duty in (given.duties or DUTIES)], with_beat=given.beat)
    except CommandError as error:
        sys.exit(str(error))


def _work(duties: list[str], *, with_beat: bool) -> int:
    from django.db import connection

    from keywatch.deployment import agreement, startup
    from keywatch.jobs import chores, presence
    from keywatch.jobs.crew import Crew

    startup.prepare()
    chores.known()
    # Deleting old backups is a chore, and every worker outside a zone does chores.
    row = presence.arrival(duties, agreement.setup(uses_backups="remedies" in duties or not settings.KEYWATCH_ZONE))
    connection.close()
    gc.freeze()
    gc.enable()
    crew = Crew(row)

    @app.task(name=DOORBELL_TASK)
    def doorbell(*ignored: object) -> None:
        crew.ring()

    @app.task(name=TICK_TASK)
    def tick(*ignored: object) -> None:
        crew.tick()

    # Django has set the log up, and Celery leaves it alone once this signal has a receiver.
    setup_logging.connect(lambda **ignored: None, weak=False)
    worker = app.Worker(
        queues=[*(bell_of(queue, row.zone) for queue in row.queues), *[CLOCK_QUEUE] * (not row.zone)],
        pool="solo",
        # With a prefetch limit the file broker stalls for seconds.
        prefetch_multiplier=0,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    if with_beat:
        threading.Thread(target=beat.tick_forever, daemon=True).start()
    try:
        worker.start()
    finally:
        crew.stop()
    return int(worker.exitcode or 0)
