"""Change an environment's policy. Environments are shared by all teams, so only site admins may."""

import re

from django import forms
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from keywatch.audit.trail import record
from keywatch.fields import parsed
from keywatch.refusals import Forbidden, Refusal
from remediation.models import Policy
from remediation.models.policy import DAYS
from scans import schedules
from scans.models import Environment

_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_days(text: str) -> str:
    """Days and ranges of days, like `Sat, Sunday` or `mon-fri`, written back like "sat, sun"."""
    chosen: set[int] = set()
    for entry in re.sub(r"\s*(-|\u2013|\bto\b)\s*", "-", text.lower()).replace(",", " ").split():
        first, last = _day(entry.partition("-")[0]), _day(entry.rpartition("-")[2])
        chosen.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return ", ".join(DAYS[day] for day in sorted(chosen))


def _day(word: str) -> int:
    for number, name in enumerate(_FULL_NAMES):
        if len(word) >= 2 and name.startswith(word):
            return number
    raise ValueError(f"“{word[:20]}” is not a day of the week. Write them like sat, sun or mon-fri.")


class PolicyForm(forms.ModelForm):
    class Meta:
        model = Policy
        fields = [
            "approvers",
            "type_name",
            "window_hours",
            "window_days",
            "standing_ignores_window",
            "protected",
            "pending_hours",
            "approval_hours",
            "backup_days",
        ]
        widgets = {"protected": forms.Textarea({"rows": 4})}

    def clean_window_hours(self) -> str:
        return str(parsed(schedules.parse_hours, self.cleaned_data["window_hours"])).removeprefix(schedules.NEVER)

    def clean_window_days(self) -> str:
        return str(parsed(parse_days, self.cleaned_data["window_days"]))


@transaction.atomic
def save(user: User, form: PolicyForm) -> Policy:
    if not user.is_superuser:
        raise Forbidden("Only a site admin can change a policy, because environments are shared by all teams.")
    if not form.is_valid():
        raise Refusal(" ".join(f"{name}: {' '.join(map(str, errors))}" for name, errors in form.errors.items()))
    policy: Policy = form.save()
    changes = {name: [form.initial[name], form.cleaned_data[name]] for name in form.changed_data}
    record(
        user, "policy.changed", policy, f"Changed the policy of {policy}: {', '.join(changes) or 'nothing'}.", **changes
    )
    return policy


def every_policy() -> QuerySet[Policy]:
    """An environment gets its row when someone first looks."""
    bare = Environment.objects.exclude(pk__in=Policy.objects.values("environment"))
    Policy.objects.bulk_create([Policy(environment=environment) for environment in bare], ignore_conflicts=True)
    return Policy.objects.select_related("environment")
