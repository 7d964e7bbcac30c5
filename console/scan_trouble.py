"""Whether an instance's scans have failed or are overdue."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import OuterRef, Subquery
from django.utils import timezone

from console.models import Outlook
from scans.models import Instance, PickUp, Scan

# A scan may wait this long to start. It may run for this long, or for three times as long as the last one did.
LONGEST_WAIT, LONGEST_RUN = timedelta(hours=1), timedelta(hours=6)


class ScanTrouble:
    """Of some instances, in a fixed number of queries."""

    def __init__(self, instance_ids: Collection[int]) -> None:
        ended = Scan.objects.filter(instance=OuterRef("pk"), state__in=[Scan.State.SUCCEEDED, Scan.State.FAILED])
        # A quick sample that worked does not make up for a whole scan that did not.
        telling = ended.filter(match="", db=None, sample=False).values("pk")[:1]
        last_ids = Instance.objects.filter(pk__in=instance_ids).values_list(Subquery(telling), flat=True)
        scans = Scan.objects.defer("report").order_by()
        self._last = {scan.instance_id: scan for scan in scans.filter(pk__in=list(filter(None, last_ids)))}
        # Asked by instance, SQLite would read every scan that each has had.
        live, wanted = scans.filter(finished_at=None, state__in=Scan.UNFINISHED, from_files=False), set(instance_ids)
        unfinished = [pk for pk, instance_id in live.values_list("pk", "instance") if instance_id in wanted]
        self._unfinished = {scan.instance_id: scan for scan in scans.filter(pk__in=unfinished)}
        failed = PickUp.objects.filter(instance__in=instance_ids, has_failed=True)
        self._pick_ups = dict(failed.values_list("instance", "outcome"))

    def fill(self, outlook: Outlook, instance: Instance) -> None:
        last, problems = self._last.get(instance.pk), []
        outlook.last_scan_id, outlook.scanned_at = (last.pk, last.finished_at) if last else (None, None)
        if last and last.state == Scan.State.FAILED:
            how = "was incomplete" if last.keys_scanned else "failed"
            problems.append(f"The last scan {how}. {next(iter(last.gaps), '')}".strip())
        if instance.pk in self._pick_ups:
            problems.append(f"Its RDB files were not picked up. {self._pick_ups[instance.pk]}")
        late = self._lateness(instance, last)
        outlook.scan_failed, outlook.scan_overdue = bool(problems), bool(late)
        outlook.scan_problem = " ".join([*problems, late]).strip()

    def _lateness(self, instance: Instance, last: Scan | None) -> str:
        now, scan = timezone.now(), self._unfinished.get(instance.pk)
        if scan and scan.started_at:
            allowed = max(LONGEST_RUN, timedelta(seconds=3 * last.seconds if last else 0))
            since, sentence = scan.started_at, "The scan that began on {} has not finished."
        else:
            allowed, sentence = LONGEST_WAIT, "The scan that was due on {} has not started."
            since = scan.created_at if scan else instance.next_scan_at or now
        if now - since <= allowed or instance.quiet_until():
            return ""
        return sentence.format(_when(since))


def _when(moment: datetime) -> str:
    local = timezone.localtime(moment)
    return f"{local.day} {local:%b at %H:%M %Z}"
