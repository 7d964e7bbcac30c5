"""Form fields for values as people type them."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.utils.html import format_html, format_html_join

from keywatch import units


def parsed(parse: Callable[[str], Any], text: str) -> Any:
    """A parser's complaint, as a form error."""
    try:
        return parse(text)
    except ValueError as error:
        raise forms.ValidationError(str(error)) from None


class SizeField(forms.CharField):
    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return parsed(units.parse_size, text) if text else None

    def prepare_value(self, value: Any) -> Any:
        # The short form is rounded, and saving the form again must not change the number.
        is_exact = isinstance(value, int) and units.parse_size(units.size(value).replace(",", "")) == value
        return units.size(value).replace(",", "") if is_exact else value


class CountField(forms.CharField):
    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return parsed(units.parse_count, text) if text else None


class SecretField(forms.CharField):
    """Write-only: never filled in, not even when the form comes back with errors."""

    def __init__(self, **arguments: Any) -> None:
        widget = forms.PasswordInput({"autocomplete": "new-password"})
        super().__init__(**{"required": False, "strip": False, "max_length": 8192, "widget": widget, **arguments})


class TickList(forms.CheckboxSelectMultiple):
    """Django renders a template for each box, which takes too long for a thousand."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        chosen = self.format_value(value) or ()
        rows = ((name, pk, " checked" * (str(pk) in chosen), label) for pk, label in self.choices)
        boxes = format_html_join("", '<label><input type="checkbox" name="{}" value="{}"{}> {}</label>', rows)
        return format_html('<div class="tick-list" role="group" aria-label="{}">{}</div>', name.capitalize(), boxes)
