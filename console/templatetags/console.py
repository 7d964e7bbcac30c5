"""Small figures drawn as SVG, and the console's panels on other apps' pages."""

from collections.abc import Iterable, Sequence
from typing import Any

from django import template
from django.utils.html import format_html, format_html_join

from console import charts, patterns, risk, wording
from console.models import Outlook
from console.trends import stories
from console.trends.filing import digest_of
from console.trends.forecast import recent_sizes
from console.trends.series import Point
from scans.models import Finding, Instance

register = template.Library()

WIDTH, HEIGHT, MARGIN = 96, 28, 3
# A change by less than this share of the size stays nearly flat, so that noise does not look like a trend.
LEAST_RANGE = 0.1


@register.filter
def signed_size(byte_count: float) -> str:
    return wording.signed_size(byte_count)


@register.filter
def signed(number: int) -> str:
    return f"{number:+,}".replace("-", "\N{MINUS SIGN}") if number else "0"


@register.filter
def per_day(growth: float | None) -> str:
    return "" if growth is None else "steady" if abs(growth) < 1 else f"{wording.signed_size(growth)}/day"


@register.filter
def sizes(points: list[Point]) -> list[float]:
    return recent_sizes(points)


@register.filter
def sparkline(values: Sequence[float]) -> str:
    """The figures beside it say the same, so screen readers skip it."""
    if len(values) < 2:
        return ""
    middle, span = (max(values) + min(values)) / 2, max(max(values) - min(values), LEAST_RANGE * max(values), 1)
    step, scale = (WIDTH - MARGIN) / (len(values) - 1), (HEIGHT - 2 * MARGIN) / span
    line = " ".join(f"{at * step:.1f},{HEIGHT / 2 - (value - middle) * scale:.1f}" for at, value in enumerate(values))
    return format_html(
        '<svg class="spark" viewBox="0 0 {0} {1}" aria-hidden="true">'
        '<polygon points="0,{1} {2} {3},{1}"/><polyline points="{2}"/></svg>',
        WIDTH,
        HEIGHT,
        line,
        WIDTH - MARGIN,
    )


@register.simple_tag
def gauge(share: float, tone: str = "busy") -> str:
    return format_html(
        '<svg class="gauge {}" aria-hidden="true"><rect width="100%" height="6" rx="3"/>'
        '<rect width="{}%" height="6" rx="3"/></svg>',
        tone,
        round(100 * min(max(share, 0.02), 1)),
    )


@register.filter
def memory_tone(outlook: Outlook) -> str:
    return "low" if outlook.is_cache else Outlook(level=risk.level_by_share(outlook.memory_share)).tone


@register.inclusion_tag("console/levels.html")
def levels(fleet: dict[str, Any]) -> dict[str, Any]:
    """The fleet as one bar, worst first."""
    parts, start = [], 0.0
    for level in reversed(Outlook.Level):
        if count := fleet[level.name.lower()]:
            width, (label, tone) = 100 * count / fleet["rated"], Outlook(level=level).badge
            parts.append({"label": label, "tone": tone, "count": count, "x": f"{start:.2f}", "width": f"{width:.2f}"})
            start += width
    return {"parts": parts}


@register.simple_tag
def options(choices: Iterable[tuple[Any, str]], chosen: Any) -> str:
    """Django's widget renders a template for each, which is too slow for a thousand instances."""
    rows = ((value, " selected" * (value == chosen), label) for value, label in choices)
    return format_html_join("", '<option value="{}"{}>{}</option>', rows)


@register.simple_tag
def outlook_of(instance: Instance) -> Outlook | None:
    return Outlook.objects.filter(instance=instance).first()


@register.simple_tag
def trend_of(finding: Finding) -> dict[str, Any] | None:
    story = stories.of_finding(finding)
    if story is None or not story.points:
        return None
    # A string's length is its size again, unless it is the length that nears a threshold.
    has_amounts = story.points[-1].amount and (story.unit != "bytes" or story.limit)
    amounts = charts.trend(story, "amount") if has_amounts else None
    return {"story": story, "sizes": charts.trend(story), "amounts": amounts}


@register.simple_tag(takes_context=True)
def with_names(context: Any, rows: list[dict[str, Any]], instance: Instance) -> list[dict[str, Any]]:
    """Adds `described` to each row that has a `pattern`."""
    known = patterns.described(context["request"].user, [digest_of(row["pattern"]) for row in rows])
    return [{**row, "described": known.get((instance.team_id, digest_of(row["pattern"])))} for row in rows]
