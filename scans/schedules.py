"""Cron schedules and daily hours, in an instance's own time zone."""

import re
from datetime import UTC, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

NEVER = "never"
_NAMED = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}
_TIME = r"(\d{1,2})(?:[:.h](\d\d))?(?::00)?\s*(am|pm)?"


def parse_schedule(text: str) -> str:
    """Five cron fields, or "never", which overrides an environment's schedule."""
    schedule = " ".join(text.lower().split())
    if schedule in (NEVER, "off", "none"):
        return NEVER
    schedule = _NAMED.get(schedule.removeprefix("@"), schedule)
    try:
        if len(schedule.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(schedule, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "It never comes round"
        raise ValueError(f"“{text}” is not a cron schedule like 30 3 * * *. {cause}.") from None
    return schedule


def parse_time_zone(text: str) -> str:
    try:
        return _time_zones()["_".join(text.lower().split())]
    except KeyError:
        raise ValueError(f"“{text}” is not a time zone. Use a name like UTC or Europe/Berlin.") from None


def parse_hours(text: str) -> str:
    """Daily ranges, written back like "09:00-12:00, 22:00-02:00"."""
    if text.strip().lower() in (NEVER, "off", "none"):
        return NEVER
    ranges = []
    for entry in filter(str.strip, re.split("[,;]", text.lower())):
        match = re.fullmatch(rf"{_TIME}\s*(?:-|\u2013|\u2014|to)\s*{_TIME}", entry.strip())
        ends = [_time(*match.groups()[:3]), _time(*match.groups()[3:])] if match else []
        if len(set(ends) - {None}) != 2:
            raise ValueError(f"“{entry.strip()}” is not a range of hours like 09:00-18:00.")
        ranges.append("-".join(f"{end:%H:%M}" for end in ends))
    return ", ".join(ranges)


def next_run(schedule: str, zone: str, after: datetime) -> datetime | None:
    if schedule in ("", NEVER):
        return None
    return next(CronSim(schedule, after.astimezone(ZoneInfo(zone))), None)


def end_of_hours(hours: str, zone: str, now: datetime) -> datetime | None:
    """When the range that holds `now` ends, or None outside the hours."""
    local = now.astimezone(ZoneInfo(zone))
    for entry in [] if hours in ("", NEVER) else hours.split(", "):
        start, end = map(time.fromisoformat, entry.split("-"))
        if start <= local.time() < end if start < end else not end <= local.time() < start:
            day = local.date() + timedelta(days=local.time() >= end)
            return datetime.combine(day, end, local.tzinfo)
    return None


def _time(hour: str, minute: str | None, half: str | None) -> time | None:
    hours, minutes = int(hour), int(minute or 0)
    if minutes > 59 or hours > (12 if half else 24):
        return None
    return time((hours % 12 + 12 * (half == "pm") if half else hours) % 24, minutes)


@cache
def _time_zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
