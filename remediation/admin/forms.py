import builtins
from collections.abc import Callable
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone

from keywatch import keynames
from keywatch.fields import CountField, SizeField, parsed
from keywatch.refusals import Refusal
from keywatch.remarks import LONGEST_TEXT
from remediation.actions.base import Action
from remediation.durations import parse_duration, show_duration
from remediation.filing import Draft
from remediation.steps.backup import BY_TYPE
from remediation.steps.criteria import Criteria
from scans.models import Instance

T = TypeVar("T")
FILTERS = ("type", "min_bytes", "max_bytes", "min_idle", "no_ttl")


def attempt(form: forms.Form, step: Callable[[], T]) -> T | None:
    """Take the step if the form is valid. A refusal shows on the form, so nothing that was typed is lost."""
    try:
        return step() if form.is_valid() else None
    except Refusal as refusal:
        form.add_error(None, str(refusal))
        return None


def text_area(rows: int, css_class: str = "") -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": css_class})


class DurationField(forms.CharField):
    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return parsed(parse_duration, text) if text else None

    def prepare_value(self, value: Any) -> Any:
        return show_duration(value) if isinstance(value, int) else value


class LocalTimeField(forms.DateTimeField):
    """In the instance's time zone, like its schedule and its window."""

    def __init__(self, zone: str, **arguments: Any) -> None:
        super().__init__(widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M"), **arguments)
        self.zone = ZoneInfo(zone)

    def to_python(self, value: Any) -> Any:
        with timezone.override(self.zone):
            return super().to_python(value)

    def prepare_value(self, value: Any) -> Any:
        with timezone.override(self.zone):
            return super().prepare_value(value)


class RequestForm(forms.Form):
    """The selection, then the remedy's own parameters, then the reason."""

    db = forms.IntegerField(label="Database", min_value=0, required=False)
    keys = forms.CharField(widget=text_area(2, "key"), help_text="One to a line. Write other bytes like \\x00.")
    pattern = forms.CharField(help_text="Like session:* or user:*:profile. The list is frozen when it is planned.")
    type = forms.ChoiceField(
        label="Only of type", choices=[("", "Any"), *zip(BY_TYPE, BY_TYPE, strict=True)], required=False
    )
    min_bytes = SizeField(label="Only of at least", required=False, help_text="Like 100 KB.")
    max_bytes = SizeField(label="Only of at most", required=False)
    min_idle = DurationField(label="Only if unused for", required=False, help_text="Like 30 days.")
    no_ttl = forms.BooleanField(label="Only keys with no TTL", required=False)

    def __init__(
        self, *data: Any, instance: Instance, action: builtins.type[Action], by_pattern: bool, **options: Any
    ) -> None:
        super().__init__(*data, **options)
        self.instance, self.action = instance, action
        selection = ["pattern", *FILTERS] if by_pattern else ["keys"]
        wanted = [*["db"] * (instance.db is None), *selection] if action.takes_keys else []
        self.fields = {name: self.fields[name] for name in wanted}
        properties = action.model_json_schema()["properties"]
        for name in sorted(properties, key=lambda name: name == "pace"):
            self.fields[name] = _parameter(properties[name], action.model_fields[name].is_required())
        self.fields["reason"] = forms.CharField(
            widget=text_area(3), max_length=LONGEST_TEXT, help_text="The approver reads this."
        )
        self.fields["run_at"] = LocalTimeField(
            instance.zone,
            label="Not before",
            required=False,
            help_text=f"In {instance.zone}. Empty to run once approved.",
        )

    def draft(self) -> Draft:
        given = {name: value for name, value in self.cleaned_data.items() if value not in (None, "")}
        lines = filter(None, map(str.strip, given.get("keys", "").split("\n")))
        return Draft(
            self.instance,
            self.action.name,
            given["reason"],
            given.get("db"),
            {name: given[name] for name in self.action.model_fields if name in given},
            [keynames.parse(line) for line in lines],
            keynames.parse(given.get("pattern", "")),
            Criteria(**{name: given[name] for name in FILTERS if name in given}),
            given.get("run_at"),
        )


def _parameter(schema: dict[str, Any], required: bool) -> forms.Field:
    own = schema.get("anyOf", [schema])[0]
    shared = {"label": schema["title"], "help_text": schema.get("description", ""), "initial": schema.get("default")}
    if "enum" in own:
        blank = [("", "")] * (schema.get("default") is None)
        return forms.ChoiceField(
            choices=[*blank, *((each, each.capitalize()) for each in own["enum"])], required=False, **shared
        )
    by_type = {"boolean": forms.BooleanField, "integer": CountField, "string": forms.CharField}
    field: forms.Field = (DurationField if own.get("unit") == "seconds" else by_type[own["type"]])(
        required=required, **shared
    )
    return field
