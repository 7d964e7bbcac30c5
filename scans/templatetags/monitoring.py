"""`{% load monitoring %}`"""

from typing import Any

from django import template

from scans.analysis.advice.words import ttl_in_words
from scans.live.server_audit import listing
from scans.live.slow_log_keys import LONGEST_ARGUMENT
from scans.models import Finding
from scans.monitoring import slow_commands

register = template.Library()
register.filter(listing)
register.filter("ttl", ttl_in_words)


@register.simple_tag
def slow_log_of(finding: Finding) -> dict[str, Any] | None:
    if finding.kind not in Finding.KEY_KINDS:
        return None
    return {
        "tallies": slow_commands.evidence(finding),
        "gaps": slow_commands.gaps(finding.instance),
        "is_cut": len(finding.key) > LONGEST_ARGUMENT,
    }


@register.filter
def share_of(part: float, whole: float | None) -> float | None:
    return part / whole if whole else None
