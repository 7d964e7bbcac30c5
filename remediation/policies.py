"""Change an environment's policy. Environments are shared by all teams, so only site admins may."""

import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from keywatch.audit.trail import record
from keywatch.fields import parsed
from keywatch.refusals import Forbidden, Refusal
from remediation.models import Policy
from remediation.models.policy import DAYS
from remediation.safeguards import POLICY_CHANGED
from scans import schedules
from scans.models import Environment

_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# Given a field's old and new value, whether the change could let through what was held back.
_LOOSENS: dict[str, Callable[[Any, Any], bool]] = {
    "approvers": lambda old, new: new < old,
    "backup_days": lambda old, new: new < old,
    "protected": lambda old, new: not _lines(old) <= _lines(new),
    "window_hours": lambda old, new: bool(old),
    "window_days": lambda old, new: bool(old),
    "standing_ignores_window": lambda old, new: new,
}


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
    words = "; ".join(_describe(form, name, *change) for name, change in changes.items()) or "nothing"
    loosened = any(_LOOSENS[name](*change) for name, change in changes.items() if name in _LOOSENS)
    sentence = f"{'Loosened' if loosened else 'Changed'} the policy of {policy}: {words}."
    record(user, POLICY_CHANGED, policy, sentence, environment=policy.environment_id, loosened=loosened, **changes)
    return policy


def _describe(form: PolicyForm, name: str, old: Any, new: Any) -> str:
    if name != "protected":
        return f"{str(form[name].label).lower()} from {old if old != '' else 'any'} to {new if new != '' else 'any'}"
    sides = {"no longer protects": _lines(old) - _lines(new), "protects": _lines(new) - _lines(old)}
    return "; ".join(f"{verb} {', '.join(sorted(lines))}" for verb, lines in sides.items() if lines) or "nothing"


def _lines(text: str) -> set[str]:
    return set(filter(None, map(str.strip, text.splitlines())))


def every_policy() -> QuerySet[Policy]:
    """An environment gets its row when someone first looks."""
    bare = Environment.objects.exclude(pk__in=Policy.objects.values("environment"))
    Policy.objects.bulk_create([Policy(environment=environment) for environment in bare], ignore_conflicts=True)
    return Policy.objects.select_related("environment")
