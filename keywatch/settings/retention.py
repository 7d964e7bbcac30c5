"""How long history is kept. docs/retention.md has the whole table."""

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()


def _days(name: str, default: int, least: int) -> int:
    text: str = env.str(name, "").strip() or str(default)
    if not (text.isdecimal() and least <= int(text) <= 36_500):
        raise ImproperlyConfigured(f"{name} must be a number of days from {least} to 36500, and is “{text}”.")
    return int(text)


KEYWATCH_KEEP_EVERY_SCAN_DAYS = _days("KEYWATCH_KEEP_EVERY_SCAN_DAYS", 7, 1)
KEYWATCH_KEEP_SCANS_DAYS = _days("KEYWATCH_KEEP_SCANS_DAYS", 730, KEYWATCH_KEEP_EVERY_SCAN_DAYS)
KEYWATCH_KEEP_RESOLVED_DAYS = _days("KEYWATCH_KEEP_RESOLVED_DAYS", 365, 1)
