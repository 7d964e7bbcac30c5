"""Filters and tags that every template has."""

from datetime import datetime
from typing import Any

from django import template
from django.db.models import Model
from django.utils import timezone
from django.utils.html import format_html, json_script

from keywatch import keynames, units
from keywatch.access.models import Role
from keywatch.access.permissions import holds
from keywatch.charts import Figure

register = template.Library()


@register.filter
def size(byte_count: float | None) -> str:
    return "unknown" if byte_count is None else units.size(byte_count)


@register.filter
def duration(seconds: float) -> str:
    return units.duration(seconds)


@register.filter
def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.0%}"


@register.filter
def keyname(key: bytes, limit: int = 200) -> str:
    return keynames.show(bytes(key), limit)


@register.filter
def ago(moment: datetime) -> str:
    """Such as "5 min ago" or "in 3 h", with the exact time on hover."""
    seconds = round((timezone.now() - moment).total_seconds())
    words = f"{units.duration(seconds)} ago" if seconds > 0 else f"in {units.duration(-seconds)}"
    exact = timezone.localtime(moment).strftime("%Y-%m-%d %H:%M:%S %Z")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        moment.isoformat(),
        exact,
        words if abs(seconds) > 5 else "just now",
    )


@register.simple_tag
def pill(label: str, tone: str = "") -> str:
    """Tones: good, busy, low, medium, high, critical."""
    return format_html('<span class="pill {}">{}</span>', tone, label)


@register.filter
def badge(label_and_tone: tuple[str, str]) -> str:
    return pill(*label_and_tone)


@register.simple_tag(takes_context=True)
def may(context: Any, role: str, row: Model) -> bool:
    """Whether the user holds the role, such as "dba", in the row's team."""
    return holds(context["request"].user, Role[role.upper()], row)


@register.simple_tag
def chart(figure: Figure, description: str) -> str:
    return format_html(
        '<div class="chart" role="img" aria-label="{}" data-height="{}">{}</div>',
        description,
        figure["layout"]["height"],
        json_script(figure),
    )
