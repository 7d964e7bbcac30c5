"""What keeps one person, even an admin, from being both people of the two-person rule."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q
from django.utils import timezone

from keywatch.access import ties
from keywatch.access.models import ApiToken, Role, Team, Tie
from keywatch.access.permissions import holds
from keywatch.access.ties import Hands
from keywatch.audit.models import AuditEvent
from remediation.models import Policy, Remediation, StandingApproval
from scans.fleet.registration import COOLING_OFF, MOVED

POLICY_CHANGED = "policy.changed"
SHOWN_FOR = timedelta(days=30)
MOST_SHOWN = 10
_ACCOUNT_CHANGES = ("user.created", "user.changed", "user.password_set", "user.confirmed")


class Rules(NamedTuple):
    approvers: int
    protected: str


class Change(NamedTuple):
    sentence: str
    at: datetime
    # Made by the requester, or by someone who could be behind that account.
    is_requesters: bool


def hands_of(user_id: int, request: Remediation, at: datetime | None = None) -> Hands:
    return Hands.behind(user_id, at, request.instance.team_id)


def requester(request: Remediation) -> Hands:
    return hands_of(request.requested_by_id, request, _written(request))


def objection(request: Remediation, user: User, hands: Hands, others: list[Hands]) -> str:
    """Why the user is no second person beside `others`, who are the requester and any earlier approvers. Or ""."""
    for other in others:
        if other.user_id != user.pk and (link := hands.link_to(other)):
            return f"{user} does not count as a second person here: {ties.causes(link)}. {_cure(link)}"
    changes = _own_changes(request, others[0].people | hands.people)
    for move in (change for change in changes if change.action == MOVED):
        team = Team.objects.filter(pk=move.details["from_team"]).first()
        if team != request.instance.team and not (user.is_superuser or (team and holds(user, Role.APPROVER, team))):
            return (
                f"{move.actor_name} has just moved {request.instance} from another team, "
                f"so {user} cannot approve this. It needs an approver of both teams, or to be filed again in a day."
            )
    return ""


def rules(request: Remediation, approvers: list[Hands] | None = None) -> Rules:
    """The policy, but no looser than it was before the request's own people changed it or moved the instance."""
    people = requester(request).people.union(*(hands.people for hands in approvers or []))
    changes = _own_changes(request, people)
    environments = _environments(request, changes)
    policies = [Policy(), *Policy.objects.filter(environment__in=environments)]
    versions = [Rules(policy.approvers, policy.protected) for policy in policies]
    for change in changes:
        if change.action == POLICY_CHANGED and change.details["environment"] in environments:
            versions.append(Rules(change.details.get("approvers", [0])[0], change.details.get("protected", [""])[0]))
    return Rules(max(each.approvers for each in versions), "\n".join(each.protected for each in versions))


def protected(request: Remediation) -> str:
    return rules(request).protected


def has_changed_since(standing: StandingApproval, request: Remediation) -> bool:
    """Nobody sees a request that a standing approval lets run, so it holds only under the rules it was given under."""
    changes = _loosenings(request, standing.created_at)
    return any(
        each.action == MOVED or each.details["environment"] == request.instance.environment_id for each in changes
    )


def recent_changes(request: Remediation) -> list[Change]:
    """What an approver should know of, the rules first. Each kind has a limit of its own, so none can bury another."""
    instance = request.instance
    people = [request.requested_by_id, *request.approvals.values_list("user", flat=True)]
    recent = AuditEvent.objects.filter(at__gt=_written(request) - SHOWN_FOR).exclude(actor=None)
    recent = recent.filter(at__lt=request.started_at or request.finished_at or timezone.now())
    environments = _environments(request, list(recent.filter(_moves(request))))
    tokens = ApiToken.objects.filter(user__in=people).values("pk")
    kinds = {
        "the policy": Q(subject_type="remediation.policy", details__environment__in=environments),
        "the environment": Q(
            subject_type="scans.environment", subject_id__in=environments, action="environment.changed"
        ),
        "the instance": Q(subject_type="scans.instance", subject_id=instance.pk, action="instance.changed"),
        "the team": Q(subject_type="keywatch.team", subject_id=instance.team_id, action="team.changed"),
        "accounts": Q(subject_type="auth.user", subject_id__in=people, action__in=_ACCOUNT_CHANGES),
        "roles": Q(subject_type="keywatch.membership", team=instance.team_id),
        "tokens": Q(subject_type="keywatch.apitoken", subject_id__in=tokens, action="apitoken.created"),
    }
    own, changes = requester(request).people, []
    for what, kind in kinds.items():
        events = list(recent.filter(kind)[: MOST_SHOWN + 1])
        changes += [Change(f"{each.actor_name}: {each.summary}", each.at, each.actor_id in own) for each in events]
        if len(events) > MOST_SHOWN:
            changes[-1] = Change(f"There are more changes to {what}. Read the audit trail.", events[-1].at, True)
    return changes


def _cure(link: list[Tie]) -> str:
    if ended := next((tie for tie in link if tie.ended_at), None):
        return f"{ended.account} was confirmed only later, so the request must be edited or filed again."
    return (
        "An independent approver can confirm the account under Roles, "
        f"or the operator with `keywatch user confirm {link[0].account}`."
    )


def _written(request: Remediation) -> datetime:
    return request.written_at or request.created_at


def _moves(request: Remediation) -> Q:
    return Q(subject_type="scans.instance", subject_id=request.instance_id, action=MOVED)


def _loosenings(request: Remediation, since: datetime) -> list[AuditEvent]:
    """Moves of the instance, and looser policies. They are few, and asked for by subject alone to use that index."""
    kinds = _moves(request), Q(subject_type="remediation.policy", details__loosened=True)
    return [event for kind in kinds for event in AuditEvent.objects.filter(kind).order_by() if event.at > since]


def _own_changes(request: Remediation, people: set[int]) -> list[AuditEvent]:
    return [event for event in _loosenings(request, _written(request) - COOLING_OFF) if event.actor_id in people]


def _environments(request: Remediation, changes: list[AuditEvent]) -> list[int]:
    left = [change.details["from_environment"] for change in changes if change.action == MOVED]
    return [request.instance.environment_id, *left]
