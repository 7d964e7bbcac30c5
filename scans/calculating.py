"""The calculator's inputs, as people type them."""

from dataclasses import asdict
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator

from keywatch.fields import CountField, SizeField
from scans.analysis.calculator import Shape
from scans.analysis.sharding import MOST_SHARDS

# Redis' own limits.
MOST_ELEMENTS, MOST_BYTES = 2**32, 512 * 1024**2


def _up_to(most: int) -> dict[str, Any]:
    return {"validators": [MinValueValidator(1), MaxValueValidator(most, f"Give at most {most:,}.")]}


class CalculatorForm(forms.Form):
    elements = CountField(**_up_to(MOST_ELEMENTS))
    bytes_each = SizeField(**_up_to(MOST_BYTES))
    reads_per_second = forms.FloatField(label="Whole reads a second", min_value=0, max_value=1e9)
    shards = CountField(**_up_to(MOST_SHARDS))

    def __init__(self, typed: dict[str, Any], start: Shape) -> None:
        """What is not typed is as in `start`."""
        values = asdict(start) | typed
        super().__init__(values | {"elements": 1} if start.type == "string" else values, label_suffix="")
        self._type = start.type
        if start.type == "string":
            self.fields["elements"].widget = forms.HiddenInput()
            self.fields["bytes_each"].label = "Bytes"

    def shape(self) -> Shape:
        return Shape(self._type, **self.cleaned_data)
