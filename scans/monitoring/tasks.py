from keywatch.celery import every
from scans.monitoring import poll, retention


@every(60)
def poll_fleet() -> None:
    poll.request_poll()


@every(600)
def tidy_history() -> None:
    retention.request_tidying()
