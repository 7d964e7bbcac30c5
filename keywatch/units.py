"""Sizes, counts and durations, as people read and type them."""

import re

_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_GROUPED = r"\d{1,3}(?:[, _\u00a0\u202f']\d{3})+"
_SIZE = re.compile(rf"(?P<number>{_GROUPED}|\d+(?:[.,]\d+)?)\s*(?P<unit>[kmgt]?)(?:i?b|bytes?)?", re.I)
_LARGEST = 2**62


def size(byte_count: float) -> str:
    for unit in _SIZE_UNITS:
        if abs(byte_count) < 1024 or unit == _SIZE_UNITS[-1]:
            break
        byte_count /= 1024
    return f"{_short(byte_count)} {unit}"


def duration(seconds: float) -> str:
    for name, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    if seconds >= 0.5 or not seconds:
        return f"{_short(seconds)} s"
    return f"{_short(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{_short(seconds * 1e6)} µs"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def parse_size(text: str) -> int:
    """`10 MB`, `10mb` and `10 MiB` are all 10 * 1024**2, as `mb` is in redis.conf."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"“{text[:40]}” is not a size. Write it like 10240, 10 KB or 5 MB.")
    number, scale = match["number"], 1024 ** " kmgt".index(match["unit"].lower() or " ")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}" if scale == 1 else r"[1-9]\d{0,2}[.,]\d{3}", number):
        raise ValueError(f"“{text}” could hold a decimal or a thousands mark. Write it without the mark.")
    number = re.sub(r"\D", "", number) if re.fullmatch(_GROUPED, number) else number.replace(",", ".")
    value: float = float(number) * scale
    if value > _LARGEST:
        raise ValueError(f"“{text[:40]}” is too large.")
    return round(value)


def parse_count(text: str) -> int:
    """A whole number, with or without thousands marks."""
    if not re.fullmatch(rf"\d{{1,18}}|{_GROUPED}|\d{{1,3}}(\.\d{{3}})+", text.strip()) or len(text) > 23:
        raise ValueError(f"“{text[:40]}” is not a whole number.")
    return int(re.sub(r"\D", "", text))


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.1f}".removesuffix(".0")
