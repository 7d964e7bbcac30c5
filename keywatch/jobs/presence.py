"""Who is at work. Each worker signs in again and again, and signs for beat whenever a tick reaches it."""

import os
import secrets
import socket
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings

from keywatch import clock
from keywatch.jobs.models import Presence
from keywatch.jobs.queue import DUTIES

BEAT = "beat"
STARTING = "starting"
STARTING_TIME = timedelta(seconds=30)
REMEMBERED = timedelta(hours=1)
# Maintenance windows and expiries are judged by a host's own clock.
MOST_SKEW_SECONDS = 60


def longest_silence() -> timedelta:
    return timedelta(seconds=2 * settings.KEYWATCH_LEASE_SECONDS)


def arrival(duties: Sequence[str], setup: dict[str, Any]) -> Presence:
    # Every container may have the same host name and process ID.
    name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
    queues = [queue for duty in duties for queue in DUTIES[duty]]
    worker = Presence(name, settings.KEYWATCH_ZONE, queues, clock.now(), setup=setup)
    sign(worker)
    if not worker.zone:
        Presence.objects.filter(name__in=[f"{STARTING} {duty}" for duty in duties]).delete()
    return worker


def sign(worker: Presence) -> None:
    worker.seen_at, worker.skew_seconds = clock.now(), clock.skew_seconds()
    # Keys that come from a file change without a restart.
    worker.setup["keys"] = ", ".join(sorted(settings.KEYWATCH_KEYRING.key_ids)) or "none"
    _store([worker])


def sign_for_beat() -> None:
    _store([Presence(BEAT, started_at=(now := clock.now()), seen_at=now)])


def expect_everyone() -> None:
    """`keywatch serve` is about to start the workers and beat, and they are not missed until they have had time."""
    now, queues = clock.now(), {BEAT: [], **{f"{STARTING} {duty}": list(own) for duty, own in DUTIES.items()}}
    _store([Presence(name, "", own, now, now + STARTING_TIME) for name, own in queues.items()])


def forget_the_long_gone() -> None:
    Presence.objects.filter(seen_at__lt=clock.now() - REMEMBERED).exclude(name=BEAT).delete()


def _store(rows: list[Presence]) -> None:
    changing = ["seen_at", "skew_seconds", "setup"]
    Presence.objects.bulk_create(rows, update_conflicts=True, unique_fields=["name"], update_fields=changing)
