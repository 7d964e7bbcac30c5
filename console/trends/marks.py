"""What happened along a trend: remedies, upgrades and moves."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet

from console.trends.series import Point
from keywatch import keynames, units
from remediation.models import Remediation, State
from scans.analysis.thresholds import compile_glob
from scans.models import Finding

MOST_REMEDIES = 50


class Mark(NamedTuple):
    at: datetime
    # "remedy", "upgrade" or "move".
    kind: str
    text: str
    url: str = ""


def of_instance(instance_id: int, points: list[Point]) -> list[Mark]:
    return _in_order(points, _remedies(instance_id)[:MOST_REMEDIES])


def of_pattern(instance_id: int, pattern: str, points: list[Point]) -> list[Mark]:
    glob = compile_glob(keynames.parse(pattern))
    recent = _remedies(instance_id)[:MOST_REMEDIES]
    return _in_order(points, [each for each in recent if _touches_pattern(each, pattern, glob)])


def of_key(finding: Finding, points: list[Point]) -> list[Mark]:
    possible = Q(named_keys__digest=finding.key_digest) | ~Q(pattern="")
    recent = _remedies(finding.instance_id).filter(possible, db=finding.db)[:MOST_REMEDIES]
    name = bytes(finding.key)
    return _in_order(points, [each for each in recent if not each.pattern or _glob(each).match(name)])


def _remedies(instance_id: int) -> QuerySet[Remediation]:
    ran = Remediation.objects.filter(instance=instance_id, started_at__isnull=False).select_related("instance")
    return ran.defer("shown", "preview", "checkpoint", "own_reads")


def _glob(remedy: Remediation) -> re.Pattern[bytes]:
    return compile_glob(keynames.parse(remedy.pattern))


def _touches_pattern(remedy: Remediation, pattern: str, glob: re.Pattern[bytes]) -> bool:
    if remedy.pattern:
        return bool(glob.match(keynames.parse(remedy.pattern)) or _glob(remedy).match(keynames.parse(pattern)))
    return any(glob.match(keynames.parse(key)) for key in remedy.keys)


def _in_order(points: list[Point], remedies: Iterable[Remediation]) -> list[Mark]:
    marks = [_of_remedy(remedy) for remedy in remedies] + _changes_of_basis(points)
    return sorted(mark for mark in marks if points and mark.at >= points[0].moment)


def _of_remedy(remedy: Remediation) -> Mark:
    if remedy.state == State.SUCCEEDED:
        outcome = f" (freed {units.size(remedy.freed_bytes)})" * (remedy.freed_bytes > 0)
    else:
        outcome = f" ({remedy.get_state_display().lower()})"
    at = remedy.finished_at if remedy.state == State.SUCCEEDED else None
    return Mark(at or remedy.started_at or remedy.created_at, "remedy", f"{remedy}{outcome}", remedy.get_absolute_url())


def _changes_of_basis(points: list[Point]) -> list[Mark]:
    """Each is dated by the first scan that saw it."""
    marks: dict[str, Mark] = {}
    last_by_method: dict[str, Point] = {}
    for point in points:
        old, new = last_by_method.get(point.basis.method, point).basis, point.basis
        last_by_method[new.method] = point
        if old.version and new.version and old.version != new.version:
            text = f"{old.version} became {new.version}"
            marks.setdefault(text, Mark(point.moment, "upgrade", text))
        if old.address != new.address:
            marks.setdefault(new.address, Mark(point.moment, "move", "The instance's address was changed"))
    return list(marks.values())
