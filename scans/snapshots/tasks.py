from keywatch.celery import every
from scans.snapshots import pick_ups, uploads


@every(10)
def look_for_backups() -> None:
    pick_ups.look_where_due()


@every(60)
def delete_leftover_uploads() -> None:
    uploads.sweep()
