"""Turn what the audit's checks report into findings, and read back how each check stands."""

from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from scans import findings
from scans.live.server_audit import CHECKS, Outcome, Problem, check_of
from scans.models import AuditRun, Finding, Instance
from scans.models.finding import ACTIVE, WORST_FIRST

_TONES = {"unknown": "medium", "passed": "good", "not run": ""}


def open_findings(instance: Instance) -> QuerySet[Finding]:
    return instance.findings.filter(kind=Finding.Kind.SERVER, state=Finding.State.OPEN).order_by(*WORST_FIRST)


class OpenProblem(NamedTuple):
    instance_id: int
    check: str
    severity: int
    headline: str
    is_put_aside: bool


def open_problems(instance_ids: Collection[int]) -> list[OpenProblem]:
    """Of many instances, in one query."""
    # With a condition on the state, SQLite may walk an index of the whole fleet's open findings instead.
    rows = Finding.objects.filter(instance__in=instance_ids, kind=Finding.Kind.SERVER).order_by()
    facts = rows.values_list("instance", "key", "severity", "label", "state", "triage")
    return [
        OpenProblem(pk, check_of(bytes(name)), severity, label, triage not in ACTIVE)
        for pk, name, severity, label, state, triage in facts
        if state == Finding.State.OPEN
    ]


def store(instance: Instance, outcomes: Iterable[Outcome], gaps: Sequence[str] = ()) -> None:
    """`gaps` are those of every check, such as nodes that could not be found."""
    earlier = list(open_findings(instance).only("instance", "db", "key"))
    for outcome in outcomes:
        outcome.gaps = list(dict.fromkeys([*outcome.gaps, *gaps]))
        own = [finding for finding in earlier if check_of(bytes(finding.key)) == outcome.check]
        if over := [finding.pk for finding in own if outcome.clears(finding.db, bytes(finding.key))]:
            findings.resolve(Finding.objects.filter(pk__in=over))
        if outcome.problems:
            findings.upsert(instance, [_finding(instance, problem) for problem in outcome.problems])
        run = {"at": timezone.now(), "gaps": outcome.gaps, "notes": outcome.notes}
        AuditRun.objects.update_or_create(instance=instance, name=outcome.check, defaults=run)


def _finding(instance: Instance, problem: Problem) -> Finding:
    keys = [{"db": key.db, "key_base64": b64encode(key.name).decode(), "note": key.note} for key in problem.keys]
    return Finding(
        instance=instance,
        kind=Finding.Kind.SERVER,
        db=problem.db,
        key=problem.name,
        label=problem.headline,
        node=problem.node,
        severity=problem.severity,
        details={"explanation": problem.explanation, "advice": problem.advice, "keys": keys},
    )


@dataclass
class Standing:
    name: str
    title: str
    run: AuditRun | None
    findings: list[Finding]

    @property
    def state(self) -> str:
        if self.findings:
            return "problem"
        return "not run" if self.run is None else "unknown" if self.run.gaps else "passed"

    @property
    def tone(self) -> str:
        return self.findings[0].tone if self.findings else _TONES[self.state]


def standings(instance: Instance) -> list[Standing]:
    runs, found = {run.name: run for run in instance.audit_runs.all()}, list(open_findings(instance))
    return [
        Standing(name, title, runs.get(name), [finding for finding in found if check_of(bytes(finding.key)) == name])
        for name, title in CHECKS.items()
    ]
