"""Saved clean-ups. They only file requests, in the name of whoever saved them."""

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from keywatch import keynames
from keywatch.access.models import Role
from keywatch.access.permissions import require
from keywatch.audit.trail import record
from keywatch.refusals import Refusal
from remediation import filing
from remediation.models import Cleanup, Remediation
from remediation.models.remediation import Proposal
from remediation.remarks import checked_text
from scans import schedules
from scans.models import Instance


def draft_of(proposal: Proposal, instance: Instance, reason: str) -> filing.Draft:
    pattern = keynames.parse(proposal.pattern)
    return filing.Draft(instance, proposal.action, reason, proposal.db, proposal.params, [], pattern, proposal.criteria)


@transaction.atomic
def save(user: User, draft: filing.Draft, name: str, schedule: str) -> Cleanup:
    checked = filing.from_draft(user, draft)
    if not checked.pattern:
        raise Refusal("A saved clean-up needs a pattern.")
    cleanup = Cleanup(instance=draft.instance, name=checked_text(name, "a name")[:100])
    for field in Proposal._meta.get_fields():
        setattr(cleanup, field.name, getattr(checked, field.name))
    try:
        cleanup.schedule = schedules.parse_schedule(schedule)
    except ValueError as error:
        raise Refusal(str(error)) from None
    cleanup.next_run_at = schedules.next_run(cleanup.schedule, draft.instance.zone, timezone.now())
    cleanup.save()
    record(user, "cleanup.created", cleanup, f"Saved the clean-up “{cleanup}”, on the schedule {cleanup.schedule}.")
    return cleanup


@transaction.atomic
def delete(user: User, cleanup: Cleanup) -> None:
    require(user, Role.DBA, cleanup, "delete a saved clean-up")
    record(user, "cleanup.deleted", cleanup, f"Deleted the clean-up “{cleanup}”.")
    cleanup.delete()


def file(user: User, cleanup: Cleanup) -> Remediation:
    request = filing.submit(user, draft_of(cleanup, cleanup.instance, f"{cleanup.reason} (clean-up “{cleanup}”)"))
    Cleanup.objects.filter(pk=cleanup.pk).update(last_request=request, problem="")
    return request


def file_due() -> None:
    for cleanup in Cleanup.objects.filter(next_run_at__lte=timezone.now()):
        following = schedules.next_run(cleanup.schedule, cleanup.instance.zone, timezone.now())
        row = Cleanup.objects.filter(pk=cleanup.pk)
        # Of two workers that see it due, one moves the time on.
        if row.filter(next_run_at=cleanup.next_run_at).update(next_run_at=following):
            try:
                file(cleanup.requested_by, cleanup)
            except Refusal as refusal:
                row.update(problem=str(refusal))
                record(None, "cleanup.skipped", cleanup, f"The clean-up “{cleanup}” filed nothing. {refusal}")
