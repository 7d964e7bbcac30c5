from keywatch.celery import every
from keywatch.jobs import presence


@every(600)
def forget_old_workers() -> None:
    presence.forget_the_long_gone()
