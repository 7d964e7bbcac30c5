"""Lengths of time as people type them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_UNITS = {"s(?:ec(?:ond)?s?)?|": 1, "m(?:in(?:ute)?s?)?": 60, "h(?:(?:ou)?rs?)?": 3600, "d(?:ays?)?": 86400}
_UNITS["w(?:eeks?)?"] = 7 * 86400
_PART = r"(\d{1,10}(?:\.\d{1,6})?)\s*([a-z]*)[\s,]*"
LONGEST = 10 * 365 * 86400


def parse_duration(typed: object) -> int:
    """Seconds, from `90`, `15 min`, `1h30m` or `7 days`."""
    text = str(typed).strip().lower()
    parts = re.findall(_PART, text) if len(text) < 30 and not re.sub(_PART, "", text) else []
    scales = [next((size for name, size in _UNITS.items() if re.fullmatch(name, unit)), 0) for _, unit in parts]
    if not parts or 0 in scales or (len(parts) > 1 and not all(unit for _, unit in parts)):
        raise ValueError(f"“{text[:40]}” is not a length of time. Write it like 90 s, 15 min, 12 h or 7 days.")
    seconds = round(sum(float(number) * scale for (number, _), scale in zip(parts, scales, strict=True)))
    if seconds > LONGEST:
        raise ValueError(f"“{text}” is more than ten years.")
    return seconds


def show_duration(seconds: int) -> str:
    """Exact, so that it reads back the same."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds and seconds % size == 0:
            return "1 day" if seconds == 86400 else f"{seconds // size} {unit}"
    return f"{seconds} s"


Duration = Annotated[int, BeforeValidator(parse_duration), WithJsonSchema({"type": "integer", "unit": "seconds"})]
