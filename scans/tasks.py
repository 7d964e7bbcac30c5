import scans.monitoring.tasks
import scans.snapshots.tasks
import scans.watching.tasks  # noqa: F401
from keywatch.celery import every
from scans import scheduler, upkeep


@every(scheduler.TICK_SECONDS)
def start_scheduled_scans() -> None:
    scheduler.start_due()


@every(60)
def keep_findings_up() -> None:
    upkeep.request_upkeep()
