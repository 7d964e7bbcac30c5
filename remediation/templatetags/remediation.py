from typing import Any

from django import template
from django.contrib.auth.models import User

from keywatch import keynames
from keywatch.access.models import Role
from keywatch.access.permissions import holds
from remediation import cooling
from remediation.admin.filing_pages import actions_for
from remediation.steps.tombstones import request_of
from scans.models import Finding

register = template.Library()
register.simple_tag(cooling.outcome, name="cooling_outcome")


@register.simple_tag
def remedies_for(finding: Finding, user: User) -> dict[str, Any]:
    """What can be requested for a finding, and what has been."""
    name, actions, requests = bytes(finding.key), actions_for([finding]), finding.instance.remediations
    if finding.kind in (Finding.Kind.BIG_KEY, Finding.Kind.HOT_KEY):
        related = requests.filter(db=finding.db, named_keys__digest=finding.key_digest)
    elif finding.kind == Finding.Kind.PATTERN:
        related = requests.filter(db=finding.db, pattern=keynames.show(name))
    else:
        related = requests.filter(action__in=[action.name for action in actions])
    listed = list(related.select_related("requested_by")[:10])
    is_free = finding.state == Finding.State.OPEN and not any(request.is_open for request in listed)
    return {
        "actions": [{"name": each.name, "label": each.label, "summary": each.summary} for each in actions if is_free],
        "may_request": holds(user, Role.DBA, finding),
        "requests": listed,
        "cooled_by": next((each for each in listed if each.remedy.cools and each.started_at), None),
        "maker": requests.filter(pk=request_of(name) or 0).first(),
    }
