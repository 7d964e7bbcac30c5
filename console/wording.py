"""Growth and forecasts in words, the same on pages, in the API and in alerts."""

from datetime import datetime

from django.utils import timezone

from keywatch import units

_ELEMENTS = {"hash": "fields", "set": "members", "zset": "members", "stream": "entries"}


def roughly(moment: datetime) -> str:
    """Such as "in about 9 days". The further off, the coarser."""
    days = (moment - timezone.now()).total_seconds() / 86_400
    if days < 1:
        return "within a day" if days > 0 else "about now"
    noun, length = ("day", 1) if days < 13.5 else ("week", 7) if days < 60 else ("month", 30)
    return f"in about {units.count(round(days / length), noun)}"


def signed_size(byte_count: float) -> str:
    return ("+" if byte_count > 0 else "\N{MINUS SIGN}" if byte_count < 0 else "") + units.size(abs(byte_count))


def amount(value: int, unit: str) -> str:
    """`unit` is "bytes", or a plural such as "fields"."""
    return units.size(value) if unit == "bytes" else f"{value:,} {unit}"


def unit_of_length(type_name: str) -> str:
    return "bytes" if type_name == "string" else _ELEMENTS.get(type_name, "elements")


def crossing(limit: int, unit: str, at: datetime) -> str:
    return f"Crosses {amount(limit, unit)} {roughly(at)}."


def filling(at: datetime, node: str = "") -> str:
    return f"{node + ' reaches' if node else 'Reaches'} maxmemory {roughly(at)}."
