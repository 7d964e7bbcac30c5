"""Thresholds and schedules as people type them, for environments, instances and key patterns."""

from collections.abc import Callable

from django import forms
from django.core.validators import MinValueValidator

from keywatch.fields import CountField, SizeField, parsed
from scans import schedules
from scans.models import ThresholdRule

_POSITIVE = [MinValueValidator(1)]
MOST_RULES = 100
LIMIT_FIELDS = ["string_bytes", "collection_length", "memory_bytes"]
THRESHOLD_FIELDS = [*LIMIT_FIELDS, "pattern_keys"]
SCHEDULE_FIELDS = ["schedule", "quiet_hours", "time_zone"]


class LimitsForm(forms.ModelForm):
    string_bytes = SizeField(label="Big string", required=False, validators=_POSITIVE, help_text="By default 10 KiB.")
    collection_length = CountField(
        label="Big collection", required=False, validators=_POSITIVE, help_text="By default 5,000 elements."
    )
    memory_bytes = SizeField(label="Big in memory", required=False, validators=_POSITIVE, help_text="By default 5 MiB.")


class RuleForm(LimitsForm):
    class Meta:
        model = ThresholdRule
        fields = ["pattern", *LIMIT_FIELDS]


class SettingsForm(LimitsForm):
    pattern_keys = CountField(
        label="Crowded pattern", required=False, validators=_POSITIVE, help_text="By default 500,000 keys."
    )
    schedule = forms.CharField(required=False, help_text="Cron, like 30 3 * * * for 03:30 each day, or “never”.")
    quiet_hours = forms.CharField(
        required=False, help_text="When only urgent scans may run, like 09:00-18:00, or “never”."
    )
    time_zone = forms.CharField(required=False, help_text="Of the schedule and the quiet hours. By default UTC.")

    def clean_schedule(self) -> str:
        return self._normalised("schedule", schedules.parse_schedule)

    def clean_quiet_hours(self) -> str:
        return self._normalised("quiet_hours", schedules.parse_hours)

    def clean_time_zone(self) -> str:
        return self._normalised("time_zone", schedules.parse_time_zone)

    def _normalised(self, name: str, parse: Callable[[str], str]) -> str:
        return str(parsed(parse, self.cleaned_data[name])) if self.cleaned_data[name] else ""
