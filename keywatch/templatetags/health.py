from django import template
from django.contrib.auth.models import User
from django.utils.html import format_html, format_html_join

from keywatch import health
from keywatch.access.permissions import visible
from keywatch.jobs.models import instances

register = template.Library()

MOST_SHOWN = 5


@register.filter
def with_commands(sentence: str) -> str:
    """What stands between backticks is set as code."""
    parts = sentence.split("`")
    commands = format_html_join("", "{}<code>{}</code>", zip(parts[::2], parts[1::2], strict=False))
    return format_html("{}{}", commands, parts[-1])


@register.simple_tag
def troubles_for(user: User) -> list[health.Trouble]:
    """A zone's troubles are for the teams that have an instance in it."""
    if not user.is_authenticated:
        return []
    troubles = health.status().troubles
    if any(trouble.zone for trouble in troubles) and not user.is_superuser:
        own = set(visible(user, instances()).values_list("network_zone", flat=True).distinct())
        troubles = [trouble for trouble in troubles if trouble.zone in {"", *own}]
    return troubles[:MOST_SHOWN]
