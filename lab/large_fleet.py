"""Fill Keywatch's database with an invented fleet and its history, to time and look at pages.

`python -m lab.large_fleet [INSTANCES]` uses the KEYWATCH_* variables. Each instance brings 1,000 findings on average,
very unevenly, and a scan and a load sample for each day of a year. Its address is under `.invalid`, and it has no
schedule. Do not run workers on the result: they would find every instance unreachable.
"""

import json
import os
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "keywatch.settings")
django.setup()

import numpy as np  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.db.models import Model  # noqa: E402
from django.utils import timezone  # noqa: E402

from console.refresh import bring_up_to_date  # noqa: E402
from console.trends.filing import Reading, add_readings  # noqa: E402
from console.trends.series import Basis  # noqa: E402
from keywatch import keynames  # noqa: E402
from keywatch.access.accounts import add_user  # noqa: E402
from keywatch.access.models import Role, Team  # noqa: E402
from keywatch.audit.models import AuditEvent  # noqa: E402
from keywatch.deployment import loading  # noqa: E402
from keywatch.servers.measure import KeyState  # noqa: E402
from remediation.models import Remediation  # noqa: E402
from remediation.steps.evidence import Shown, Use  # noqa: E402
from scans import groups  # noqa: E402
from scans.analysis import cost  # noqa: E402
from scans.analysis.report import Report  # noqa: E402
from scans.analysis.tally import Tally  # noqa: E402
from scans.analysis.thresholds import Thresholds  # noqa: E402
from scans.models import Environment, Finding, Instance, LoadSample, Observation, Scan, WatchedNode  # noqa: E402

DAYS, FINDINGS_EACH, MOST_FINDINGS = 365, 1000, 50_000
# What retention leaves of a year: the newest scans with every key, and the older ones with their largest.
WHOLE_REPORTS, SCANS_WITH_ALL_KEYS, KEYS_WITH_A_YEAR, NEAR_KEYS = 3, 2, 2, 5
AUDIT_ROWS_EACH, REQUESTS_EACH = 200, 5
TEAMS = ("checkout", "search", "identity", "catalogue", "payments", "feeds", "ads", "games", "chat", "logistics")
SERVICES = ("sessions", "cache", "carts", "ranking", "queue", "limits", "profiles", "events")
SUBJECTS = ("user", "cart", "product", "feed", "order", "shop", "room", "campaign", "device", "route")
PARTS = {"profile": "hash", "json": "string", "followers": "set", "scores": "zset", "inbox": "list"}
PATTERNS = [(f"{subject}:*:{part}", kind) for subject in SUBJECTS for part, kind in PARTS.items()]
TRIAGES = ["new"] * 12 + ["acknowledged"] * 5 + ["accepted", "snoozed", "back_again"]

Row = dict[str, Any]


def fill(count: int, findings_each: int = FINDINGS_EACH, days: int = DAYS) -> None:
    chance, now, first = random.Random(count), timezone.now(), Instance.objects.count()
    teams = [Team.named(name) for name in TEAMS]
    staging, _ = Environment.objects.get_or_create(name="staging", defaults={"is_production": False})
    requester, template = add_user("fleet-dba", Role.DBA, TEAMS[0]), _report()
    for number, findings in enumerate(_uneven(count, count * findings_each), first):
        with transaction.atomic():
            instance = Instance.objects.create(
                name=f"{TEAMS[number % len(TEAMS)]}-{chance.choice(SERVICES)}-{number:04}",
                team=teams[number % len(teams)],
                environment=staging if number % 7 == 3 else Environment.default(),
                host=f"redis-{number}.invalid",
                checked_at=now,
                problem=f"redis-{number}.invalid:6379 refused the connection." * (number % 97 == 5),
                survey={"kind": "standalone", "version": "Redis 8.2.1"},
            )
            _Story(instance, chance, now, days, template).tell(findings, requester)
    bring_up_to_date()
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql" and not connection.in_atomic_block:
            # Autovacuum would have done this within the year.
            cursor.execute("VACUUM ANALYZE")


def _uneven(count: int, total: int) -> list[int]:
    """Shares that fall off as 1/rank, and add up to the total."""
    sizes: list[int] = []
    for rank in range(count):
        weights = sum(1 / (later + 2) for later in range(rank, count))
        sizes.append(min(round((total - sum(sizes)) / (rank + 2) / weights), MOST_FINDINGS))
    return sizes


class _Story:
    """One instance's year."""

    def __init__(self, instance: Instance, chance: random.Random, now: datetime, days: int, template: Row) -> None:
        self.instance, self.chance, self.now, self.template = instance, chance, now, template
        latest = now - timedelta(minutes=chance.randrange(10, 1300))
        self.moments = [latest - timedelta(days=age) for age in reversed(range(days))]
        self.upgrade_day = chance.randrange(2 * days)
        self.patterns = [
            (name, kind, chance.lognormvariate(17.5, 1.4), chance.choice([0, 0, 0, 0, 0.0005, 0.001, 0.002, 0.005]))
            for name, kind in chance.sample(PATTERNS, 20)
        ]

    def tell(self, finding_count: int, requester: User) -> None:
        days = [self._patterns_on(day) for day in range(len(self.moments))]
        _insert(Scan, (self._scan(day, patterns, finding_count) for day, patterns in enumerate(days)))
        readings = [
            Reading(
                at=int(self.moments[day].timestamp()),
                basis=Basis("live", self._version(day), self.instance.address_digest[:8]),
                patterns=patterns,
                **_totals(patterns),
            )
            for day, patterns in enumerate(days[:-1])
        ]
        add_readings(self.instance, readings)
        self._add_load([_totals(patterns)["bytes"] for patterns in days])
        _insert(Finding, (self._finding(number) for number in range(finding_count + NEAR_KEYS)))
        _insert(Observation, self._observations())
        groups.rebuild(self.instance.pk)
        _insert(Remediation, (self._request(number, requester) for number in range(REQUESTS_EACH)))
        _insert(AuditEvent, (self._event(requester) for _ in range(AUDIT_ROWS_EACH)))

    def _version(self, day: int) -> str:
        return "Redis 7.4.1" if day < self.upgrade_day < len(self.moments) else "Redis 8.2.1"

    def _patterns_on(self, day: int) -> list[Row]:
        rows = []
        for name, kind, size, growth in self.patterns:
            size *= (1 + growth * day) * self.chance.uniform(0.995, 1.005) * (0.9 if "8" in self._version(day) else 1)
            facts = {"db": 0, "type": kind, "no_ttl_share": float(growth > 0), "ttl_sampled": True, "crowded": False}
            rows.append({"pattern": name, "keys": int(size / 600), "bytes": int(size), **facts})
        return sorted(rows, key=lambda row: -row["bytes"])

    def _scan(self, day: int, patterns: list[Row], finding_count: int) -> Row:
        age, totals = len(self.moments) - 1 - day, _totals(patterns)
        bare = {name: [] if isinstance(value, list) else value for name, value in self.template.items()}
        report = self.template | {"patterns": patterns} if age < WHOLE_REPORTS else bare | {"patterns": patterns[:2]}
        failed = not age and bool(self.instance.problem)
        return {
            "instance_id": self.instance.pk,
            "state": "failed" if failed else "succeeded",
            "complete": not failed,
            "gaps": [self.instance.problem] * failed,
            "address_digest": self.instance.address_digest,
            "server_version": self._version(day),
            **dict.fromkeys(["created_at", "started_at"], self.moments[day]),
            "finished_at": self.moments[day] + timedelta(seconds=totals["keys"] / 50_000),
            "keys_scanned": totals["keys"],
            "bytes": totals["bytes"],
            "big_key_count": finding_count,
            "report": report | totals | {"keys_scanned": totals["keys"], "big_key_count": finding_count},
            "in_trends": age > 0,
            "keys_thinned": age >= SCANS_WITH_ALL_KEYS,
        }

    def _add_load(self, sizes: list[int]) -> None:
        node = WatchedNode.objects.create(instance=self.instance, address=f"{self.instance.host}:6379")
        limit = sizes[-1] * (1.02 + self.chance.betavariate(2, 3) * 3) if self.instance.pk % 5 else None
        _insert(
            LoadSample,
            (
                {"node_id": node.pk, "at": at, "data": size, "maxmemory": limit, "ops": self.chance.gauss(9000, 800)}
                for at, size in zip([*self.moments, node.polled_at], [*sizes, sizes[-1]], strict=True)
            ),
        )

    def _finding(self, number: int) -> Row:
        chance = self.chance
        pattern, kind, _, _ = self.patterns[min(int(chance.expovariate(0.5)), 19)]
        limit, is_near = 10_240 if kind == "string" else 5000, number < NEAR_KEYS
        length = int(limit * (chance.uniform(0.72, 0.99) if is_near else chance.paretovariate(2.2)))
        size, name = length * (1 if kind == "string" else 70), pattern.replace("*", str(1000 + number))
        state = "near" if is_near else "resolved" if number % 20 == 19 else "open"
        first_seen, triage = chance.choice(self.moments), "new" if is_near else chance.choice(TRIAGES)
        over = "string" if kind == "string" else "collection"
        return {
            "instance_id": self.instance.pk,
            "kind": "big_key",
            "key": name.encode(),
            "key_digest": keynames.digest(name.encode()),
            "label": name,
            "pattern": pattern,
            "state": state,
            "severity": int(cost.key_severity(kind, length, size)),
            "type": kind,
            "bytes": size,
            "length": length,
            "ttl_ms": chance.choice([-1, -1, 3_000_000, 80_000_000]),
            "details": {"exceeds": [], "nearing": {"length": limit}} if is_near else {"exceeds": [over]},
            "first_seen_at": first_seen,
            "raised_at": None if is_near else first_seen,
            "last_seen_at": self.moments[-1],
            "resolved_at": self.moments[-1] if state == "resolved" else None,
            "triage": triage,
            "snoozed_until": self.now + timedelta(days=9) if triage == "snoozed" else None,
        }

    def _observations(self) -> Iterator[Row]:
        scans = list(self.instance.scans.order_by("-pk").values_list("pk", "started_at"))
        findings = self.instance.findings.exclude(state="resolved").values_list("pk", "bytes", "length", "state")
        for rank, (pk, size, length, state) in enumerate(findings):
            kept = len(scans) if rank < KEYS_WITH_A_YEAR else 14 if state == "near" else SCANS_WITH_ALL_KEYS
            for age, (scan, at) in enumerate(scans[:kept]):
                share = 1 / (1 + age * (pk % 4) / 200)
                sizes = {"bytes": int(size * share), "length": int((length or 0) * share)}
                yield {"finding_id": pk, "scan_id": scan, "at": at, "near": state == "near", **sizes}

    def _request(self, number: int, requester: User) -> Row:
        is_waiting = not number and self.instance.pk % 40 == 2
        at, size = self.now if is_waiting else self.chance.choice(self.moments), self.chance.randrange(10**6, 10**8)
        key, kind = self.patterns[number][0].replace("*", str(number)), self.patterns[number][1]
        return {
            "instance_id": self.instance.pk,
            "requested_by_id": requester.pk,
            "address_digest": self.instance.address_digest,
            "action": "unlink",
            "keys": [key],
            "shown": [asdict(Shown(key, kind, size, size // 70, -1, Use(idle=10**6, nodes=1), at.timestamp()))],
            "reason": "Nothing reads it any more.",
            "key_count": 1,
            "bytes": size,
            **dict.fromkeys(["created_at", "planned_at"], at),
            **dict.fromkeys(["started_at", "finished_at"], None if is_waiting else at),
            "state": "pending" if is_waiting else "succeeded",
            "expires_at": at + timedelta(days=7),
            "freed_bytes": 0 if is_waiting else size,
            "tally": {} if is_waiting else {"done": 1},
        }

    def _event(self, requester: User) -> Row:
        return {
            "at": self.chance.choice(self.moments),
            "actor_id": requester.pk,
            "actor_name": requester.username,
            "team_id": self.instance.team_id,
            "action": "scan.started",
            "subject_type": "scans.instance",
            "subject_id": self.instance.pk,
            "summary": f"Started a scan of {self.instance}.",
        }


def _totals(patterns: list[Row]) -> Row:
    return {name: sum(row[name] for row in patterns) for name in ("keys", "bytes")}


def _report() -> Row:
    tally, chance = Tally(), np.random.default_rng(0)
    keys = {
        name.replace("*", str(number)).encode(): KeyState(kind, int(chance.lognormal(6, 1)), 1, "", ttl, False)
        for name, kind in PATTERNS
        for number, ttl in enumerate([-1, -1, 30_000, 10**6, 10**7] * 8, 10)
    }
    tally.add_measured(0, keys, Thresholds())
    report = Report(tally, Thresholds())
    report.close()
    return report.summary()


def _insert(model: type[Model], rows: Iterable[Row]) -> None:
    fields = [field for field in model._meta.concrete_fields if not field.primary_key]
    defaults = {field.attname: field.get_default() for field in fields}
    adapters = {datetime: connection.ops.adapt_datetimefield_value, dict: json.dumps, list: json.dumps}
    values = [
        [adapters[type(value)](value) if type(value) in adapters else value for value in (defaults | row).values()]
        for row in rows
    ]
    loading.insert(model, fields, values)


if __name__ == "__main__":
    fill(int(sys.argv[1]) if sys.argv[1:] else 1000)
