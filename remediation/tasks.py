from keywatch.celery import every
from remediation import cleanups, upkeep


@every(10)
def file_cleanups() -> None:
    cleanups.file_due()


@every(15)
def void_stale_requests() -> None:
    upkeep.void_stale_requests()


@every(60)
def tidy() -> None:
    upkeep.forget_vanished_tombstones()
    upkeep.delete_old_backups()
