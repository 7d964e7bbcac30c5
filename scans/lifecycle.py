"""What a new sighting does to a finding's state and triage. These functions change unsaved rows only."""

from datetime import datetime

from scans.models import Finding, FindingGroup, Triage

ACCEPTED = ("accepted_bytes", "accepted_length", "accepted_rate")
DECISION = ("triage", "snoozed_until", "triage_reason", "triaged_by", "triaged_at")
# What a sighting takes over from the stored row, unless a rule here changes it.
CARRIED = (*DECISION, *ACCEPTED, "assignee_id", "raised_at", "resolved_at")


def advance(seen: Finding, stored: Finding | None, group: FindingGroup | None, now: datetime) -> None:
    """`seen` is open or near, as its source found it. Afterwards it is what should be stored."""
    if stored:
        for name in CARRIED:
            setattr(seen, name, getattr(stored, name))
    if seen.state == Finding.State.NEAR:
        if stored:
            _keep_resolved(seen, stored)
        return
    seen.resolved_at = None
    if stored is None or (stored.state == Finding.State.NEAR and stored.resolved_at is None):
        seen.raised_at = now
        if group:
            _join(seen, group, now)
    elif reason := _why_back(seen, stored):
        for name, value in coming_back(reason, now).items():
            setattr(seen, name, value)
    elif seen.severity > stored.severity:
        seen.raised_at = now


def coming_back(reason: str, now: datetime) -> dict[str, object]:
    decision = dict(zip(DECISION, (Triage.BACK, None, reason, "", now), strict=True))
    return {**decision, **dict.fromkeys(ACCEPTED), "raised_at": now}


def _keep_resolved(seen: Finding, stored: Finding) -> None:
    """A finding that was resolved counts as near again only once it grows."""
    if stored.state == Finding.State.RESOLVED and (seen.length or seen.bytes) <= (stored.length or stored.bytes):
        seen.state = Finding.State.RESOLVED


def _why_back(seen: Finding, stored: Finding) -> str:
    # Hot keys come and go by the hour, so an acceptance or a snooze outlasts being resolved.
    if stored.triage == Triage.ACCEPTED:
        now = (seen.bytes, seen.length, seen.rate)
        pairs = [(getattr(stored, name), value) for name, value in zip(ACCEPTED, now, strict=True)]
        if any(accepted and value and value >= 2 * accepted for accepted, value in pairs):
            return "It has doubled since it was accepted."
        has_a_size = seen.rate if seen.kind == Finding.Kind.HOT_KEY else seen.bytes
        return "It is worse than when it was accepted." if not has_a_size and seen.severity > stored.severity else ""
    if stored.triage == Triage.SNOOZED:
        return "It got worse while it was snoozed." if seen.severity > stored.severity else ""
    return "" if stored.state == Finding.State.OPEN else "It was resolved, and has been seen again."


def _join(seen: Finding, group: FindingGroup, now: datetime) -> None:
    """A decision on a pattern covers later keys that are no worse, until their number has doubled."""
    seen.assignee_id = group.assignee_id
    group.open_count += 1
    # One check of a server says nothing about another.
    if group.triage == Triage.NEW or group.kind == Finding.Kind.SERVER or seen.severity > group.decided_severity:
        return
    if group.snoozed_until > now if group.snoozed_until else group.open_count < 2 * group.decided_count:
        for name in DECISION:
            setattr(seen, name, getattr(group, name))
        if group.triage == Triage.ACCEPTED:
            seen.accepted_bytes, seen.accepted_length, seen.accepted_rate = seen.bytes, seen.length, seen.rate
