import scans.monitoring.tasks
import scans.snapshots.tasks
import scans.watching.tasks  # noqa: F401
from keywatch.celery import every
from scans import scheduler


@every(scheduler.TICK_SECONDS)
def start_scheduled_scans() -> None:
    scheduler.start_due()
