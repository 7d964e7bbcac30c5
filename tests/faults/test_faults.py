"""Every fault at every step of every remedy and its undo, with writers running.

FAULTS=all runs the whole matrix. Otherwise each fault meets a few remedies, at a step chosen by a seed.
"""

import os
import random
from collections import Counter
from contextlib import ExitStack
from itertools import count, product

import pytest

from lab.values import contents, fill
from remediation import workflow
from remediation.steps import rounds, tombstones
from remediation.steps.run import Batch, Run
from tests.faults.faults import FAULTS, deployment_for, disk_full, failover, frozen, maxmemory, slot_migration
from tests.faults.harness import Application, Worker
from tests.faults.scenarios import SCENARIOS, census, lazyfree

IS_FULL = os.environ.get("FAULTS") == "all"
SEED = os.environ.get("FAULTS_SEED", "keywatch")


def cases():
    for number, fault in enumerate(FAULTS):
        # An undo writes no backup.
        pairs = list(product(SCENARIOS, ["remedy"] if fault is disk_full else ["remedy", "undo"]))
        few = 1 if fault in (failover, slot_migration) else 3
        for name, phase in pairs if IS_FULL else random.Random(f"{SEED}{number}").sample(pairs, few):
            yield pytest.param(fault, SCENARIOS[name], phase == "undo", id=f"{fault.__name__}-{name}-{phase}")


class Trial:
    """One request, from its approval to the check that nothing was lost."""

    def __init__(self, desk, group, scenario, undoing):
        self.desk, self.group, self.scenario, self.undoing = desk, group, scenario, undoing
        redis = group.client
        redis.flushall()
        fill(redis, "outside:hash", "hash", 50)
        self.outside, self.options = contents(redis), lazyfree(redis)
        self.request = scenario.prepare(desk, redis)
        self.original, self.elements = contents(redis, "*{t}*"), census(redis)
        workflow.approve(desk.cast.approver, self.request)
        if undoing:
            assert desk.work(self.request).state == "succeeded"
            workflow.undo(desk.cast.approver, self.request)
        self.is_concluded = False

    def run(self, fault, step):
        """False if the request has fewer steps."""
        self.may_fail = fault is disk_full or (fault is maxmemory and self.undoing)
        self.worker = Worker(self.desk, self.request, step)
        writes = self.scenario.writes_during_undo or not self.undoing
        self.application = Application(self.group, self.scenario.write if writes else None, self.worker)
        try:
            if reached := self.worker.has_halted():
                fault(self)
            if self.worker.pid:
                self.worker.wait()
        finally:
            self.worker.close()
            self.application.stop()
        if not self.is_concluded:
            self.conclude()
        return reached

    def snapshot(self):
        self.request.refresh_from_db()
        return contents(self.group.client), lazyfree(self.group.client), self.request.state, self.request.tally

    def conclude(self):
        """It is finished or whole, and after an undo every element, old or new, is there."""
        self.application.stop()
        self.is_concluded = True
        redis, request, scenario = self.group.client, self.desk.work(self.request), self.scenario
        written = self.application.inside
        finished = (
            (request.state == "undone" and not request.can_undo) if self.undoing else request.state == "succeeded"
        )
        assert finished or (self.may_fail and not request.is_open), request.status
        assert self.undoing or not finished or scenario.is_finished(redis), request.status
        assert [name.decode() for name in redis.scan_iter(tombstones.PREFIX + b"*")] == [request.leftover] * bool(
            request.leftover
        )

        if request.can_undo:
            names_are_taken = written and not scenario.writes_during_undo
            self.desk.undo(request, suffix=b":copy" if names_are_taken else b"")
            assert request.state == "undone", request.status
        found, expected = census(redis), self.elements + Counter(written)
        assert set(found) == set(expected) and (scenario.may_repeat or found == expected), request.status
        now = contents(redis, "*{t}*")
        if scenario.writes_during_undo:
            assert {key: now[key][1] for key in self.original} == {key: ttl for key, (_, ttl) in self.original.items()}
        elif not written:
            assert now == self.original

        assert redis.lrange("outside:log", 0, -1) == self.application.outside
        assert set(contents(redis)) - set(now) - {b"outside:log"} == set(self.outside)
        assert (contents(redis, "outside:hash"), lazyfree(redis)) == (self.outside, self.options)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch, settings):
    """Batches of a fixed size, so that each loop has a first, a middle and a last step, and no more."""
    settings.KEYWATCH_LEASE_SECONDS = 2
    monkeypatch.setattr(rounds, "MOST_KEYS", 10)
    monkeypatch.setattr(Batch, "count", property(lambda batch: min(batch.most, 400)))


@pytest.mark.timeout(1200 if IS_FULL else 240)
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("fault", "scenario", "undoing"), list(cases()))
def test_it_ends_finished_or_whole(desk, request, fault, scenario, undoing):
    with ExitStack() as stack:
        groups = []

        def attempt(step):
            if not groups or groups[-1].servers[0].process.poll() is not None:
                stack.close()
                groups.append(stack.enter_context(deployment_for(fault)))
                desk.use(groups[-1], name=f"shop {len(groups)}")
            trial = Trial(desk, groups[-1], scenario, undoing)
            try:
                return trial.run(fault, step), trial.worker.steps.value
            except BaseException as error:
                error.add_note(f"At step {step}.")
                raise

        if IS_FULL:
            steps = next(step for step in count(1) if not attempt(step)[0]) - 1
            request.node.user_properties.append(("steps", steps))
            assert steps >= 2
        else:
            # The writers may spare it a step or two the second time.
            steps = attempt(0)[1]
            assert attempt(random.Random(SEED + request.node.name).randint(1, steps))[0] or attempt(1)[0]


@pytest.mark.django_db(transaction=True)
def test_without_its_deadline_a_woken_worker_does_damage(desk, server, monkeypatch):
    monkeypatch.setattr(Run, "_deadline", lambda run, node: 2**50)
    desk.use(server)
    with pytest.raises(AssertionError, match="The woken worker changed something"):
        Trial(desk, server, SCENARIOS["unlink-string"], undoing=False).run(frozen, step=1)
