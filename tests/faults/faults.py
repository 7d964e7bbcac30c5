"""What can go wrong. Each gets a trial whose worker has halted just before a step."""

import signal
import sqlite3
import time
from contextlib import closing, suppress

from django.db import connection
from django.utils import timezone

from keywatch.jobs import queue, worker
from keywatch.jobs.models import Job
from keywatch.servers.slots import slot_of
from lab.processes import wait_for
from lab.servers import Cluster, Sentinelled, Server
from remediation.runner import RUNNING

SLOT = slot_of(b"{t}")


def take_over(trial):
    """The lease is cut short, so nothing but the deadline on each write stands between the two workers."""
    Job.objects.update(due_at=timezone.now())
    trial.desk.work_until_idle(trial.request)


def killed(trial):
    trial.worker.run_step()
    trial.worker.close()
    take_over(trial)


def frozen(trial):
    """It wakes with its command still to send, once all is finished and undone again, when that would hurt most."""
    wait_for(lambda: _freeze_outside_a_transaction(trial.worker))
    take_over(trial)
    trial.conclude()
    before = trial.snapshot()
    trial.worker.carry_on()
    trial.worker.signal(signal.SIGCONT)
    trial.worker.wait()
    assert trial.snapshot() == before, "The woken worker changed something."


def reply_lost(trial):
    trial.worker.run_step()
    trial.worker.carry_on("without the reply")


def delivered_twice(trial):
    queue.enqueue(RUNNING, trial.request.pk)
    worker.run_next(queue.REMEDIES)
    trial.worker.carry_on()


def restarted(trial):
    with trial.application.lock:
        trial.worker.run_step()
        trial.group.restart()
    trial.worker.carry_on()


def restarted_without_the_last_write(trial):
    with trial.application.lock:
        trial.group.client.save()
        trial.worker.run_step()
        trial.group.restart(keep_data=False)
    trial.worker.carry_on()


def failover(trial):
    with trial.application.lock:
        trial.worker.run_step()
        trial.group.settle()
        trial.group.fail_over()
        wait_for(lambda: trial.group.client.role()[0] == b"master")
    trial.worker.carry_on()


def slot_migration(trial):
    """The worker meets the slot half moved."""
    cluster = trial.group
    source = cluster.owner_of(b"{t}")
    destination = next(node for node in cluster.primaries if node is not source)
    with trial.application.lock:
        cluster.begin_migration(SLOT, source, destination)
        if keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", SLOT, 1):
            source.client.migrate("127.0.0.1", destination.port, keys, 0, 30000)
    trial.worker.carry_on()
    _until_it_waits_or_ends(trial)
    with trial.application.lock:
        cluster.finish_migration(SLOT, source, destination)


def maxmemory(trial):
    """Memory stays short to the end of a remedy. Only an undo may wait for room."""
    trial.group.client.config_set("maxmemory", 1)
    trial.worker.carry_on()
    if trial.request.undoing_from:
        _until_it_waits_or_ends(trial)
    else:
        trial.worker.wait()
    trial.group.client.config_set("maxmemory", 0)


def disk_full(trial):
    trial.worker.carry_on("with the disk full")


def _until_it_waits_or_ends(trial):
    def has_noticed():
        trial.request.refresh_from_db()
        return trial.request.status.startswith("Paused") or not trial.request.is_working

    wait_for(has_noticed, 60)


def _freeze_outside_a_transaction(process):
    """A process that froze while it renewed its lease would hold SQLite's one write lock."""
    process.signal(signal.SIGSTOP)
    time.sleep(0.02)
    with closing(sqlite3.connect(connection.settings_dict["NAME"], 0)) as database, suppress(sqlite3.OperationalError):
        database.execute("BEGIN IMMEDIATE")
        return True
    process.signal(signal.SIGCONT)
    return False


FAULTS = [
    killed,
    frozen,
    reply_lost,
    delivered_twice,
    restarted,
    restarted_without_the_last_write,
    failover,
    slot_migration,
    maxmemory,
    disk_full,
]
DEPLOYMENTS = {failover: Sentinelled, slot_migration: lambda: Cluster(shards=2)}


def deployment_for(fault):
    return DEPLOYMENTS.get(fault, Server)()
