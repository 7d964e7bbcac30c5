import console.alerts.tasks  # noqa: F401
from console import refresh, retention
from keywatch.celery import every
from keywatch.jobs.queue import enqueue


@every(refresh.NOTICE_SECONDS)
def notice_changes() -> None:
    refresh.notice_changes()


@every(60)
def rate_fleet() -> None:
    enqueue(refresh.RATE, 0)


@every(6 * 3600)
def thin_history() -> None:
    enqueue(retention.THIN, 0, priority=-1)
