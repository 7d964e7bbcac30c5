import scans.monitoring.tasks
import scans.snapshots.tasks
import scans.watching.tasks  # noqa: F401
from keywatch.celery import every
from scans import workflow


@every(5)
def start_scheduled_scans() -> None:
    workflow.start_scheduled()
