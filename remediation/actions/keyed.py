"""Remedies that go through a list of keys."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from keywatch import keynames
from remediation.actions.base import Action, Rest
from remediation.steps import evidence, restore, rounds, tombstones
from remediation.steps.halts import Failure
from remediation.steps.outcomes import RESTORABLE, Outcome
from remediation.steps.pages import Indexes
from remediation.steps.run import Run
from remediation.steps.tombstones import Key


class KeyAction(Action):
    takes_keys: ClassVar[bool] = True
    # Whether a key that is done no longer exists.
    deletes: ClassVar[bool] = False

    @abstractmethod
    def apply(self, run: Run, key: Key) -> Outcome: ...

    def apply_to_page(self, run: Run) -> None:
        """Deal with as many of a pattern's keys as can be done in bulk. The rest go to `apply`."""

    def reconcile(self, run: Run) -> None:
        """Find out what the last bulk writes did. See `rounds.sending`."""

    def release(self, run: Run, key: Key) -> str:
        """Wind down the key in hand."""
        return ""

    def restore(self, run: Run, key: Key) -> Outcome:
        return restore.restore(run, key, renamed=is_renamed(run))

    def restore_page(self, run: Run, names: list[bytes]) -> None:
        """Undo what was done in bulk."""

    def abandon_restore(self, run: Run, key: Key) -> str:
        if key.state.get("phase") == "swap" and not tombstones.exists(run.link.node_of(key.name), key.tombstone):
            run.current_page.outcomes[key.index] = Outcome.RESTORED
            return ""
        restore.discard(run, key, Outcome.DONE)
        return f"{key} was not restored, and its backup is kept."

    def run(self, run: Run) -> Rest | None:
        for page in run.pages():
            self._catch_up(run)
            if "key" in run.state:
                self._handle(run, run.state["key"]["index"])
            _screen(run, page.having(Outcome.WAITING))
            if not run.scope.shown:
                self.apply_to_page(run)
            for index in page.having(Outcome.WAITING).tolist():
                self._handle(run, index)
        return None

    def undo(self, run: Run) -> None:
        _discard_remains(run)
        for page in run.pages():
            if run.state.get("begun") != page.number:
                # A rewritten key may have been deleted first. Its old value is safe to restore only beside it.
                page.outcomes[page.having(*RESTORABLE, *[Outcome.REWRITTEN] * is_renamed(run))] = Outcome.DONE
                run.state["begun"] = page.number
            names = _restored_names(run)
            for index in sorted(run.journal.indexes_with_parts(page.number) & set(page.having(Outcome.DONE).tolist())):
                key = _take(run, index, names[index])
                if run.scope.is_protected and run.scope.is_protected(key.name):
                    raise Failure(f"The policy protects {key}.")
                _settle(run, key, self.restore(run, key))
            self.restore_page(run, names)

    def wind_down(self, run: Run, *, undoing: bool) -> str:
        run.page = run.journal.page(run.state.get("page", 0))
        _discard_remains(run)
        self._catch_up(run)
        if "key" not in run.state:
            return ""
        index = run.state["key"]["index"]
        key = _take(run, index, (_restored_names(run) if undoing else run.current_page.names)[index])
        sentence = self.abandon_restore(run, key) if undoing else self.release(run, key)
        del run.state["key"]
        return sentence

    def _catch_up(self, run: Run) -> None:
        if run.state.get("sent"):
            self.reconcile(run)
            del run.state["sent"]

    def _handle(self, run: Run, index: int) -> None:
        key = _take(run, index, run.current_page.names[index])
        if "phase" not in key.state and (known := Outcome(run.current_page.outcomes[index])):
            return _settle(run, key, known)
        run.progress(index, f"Working on {key}.")
        run.wait_turn(run.link.node_of(key.name))
        outcome = (None if _has_begun(run, key) else _recheck(run, key)) or self.apply(run, key)
        if outcome == Outcome.UNMATCHED and run.scope.shown:
            outcome = Outcome.CHANGED
            run.note(f"{key} changed just before it was to be touched.")
        return _settle(run, key, outcome)


def is_renamed(run: Run) -> bool:
    return bool(run.state.get("name") or run.state.get("suffix"))


def _restored_names(run: Run) -> list[bytes]:
    if name := run.state.get("name"):
        return [keynames.parse(name)]
    suffix = keynames.parse(run.state.get("suffix", ""))
    return [name + suffix for name in run.current_page.names]


def _take(run: Run, index: int, name: bytes) -> Key:
    criteria = run.scope.shown[index].criteria if run.scope.shown else run.scope.filters
    return Key(name, run.current_page.number, index, criteria, run.state.setdefault("key", {"index": index}))


def _settle(run: Run, key: Key, outcome: Outcome) -> None:
    run.current_page.outcomes[key.index] = outcome
    del run.state["key"]
    run.save()


def _screen(run: Run, indexes: Indexes) -> None:
    """Set aside what the scripts cannot judge: the policy, and reads that only a replica has seen."""
    page, is_protected = run.current_page, run.scope.is_protected
    if run.scope.filters.min_idle:
        for node, own in run.link.split(page.names, indexes):
            page.outcomes[own[rounds.used_on_replicas(run, node, page.names_at(own))]] = Outcome.UNMATCHED
    if is_protected:
        protected = np.array([bool(is_protected(name)) for name in page.names_at(indexes)], bool)
        page.outcomes[indexes[protected]] = Outcome.PROTECTED


def _has_begun(run: Run, key: Key) -> bool:
    if key.state.get("phase", "detach") != "detach" or "detached_on" in key.state:
        return True
    return "tombstone" in key.state and tombstones.exists(run.link.node_of(key.name), key.tombstone)


def _recheck(run: Run, key: Key) -> Outcome | None:
    node = run.link.node_of(key.name)
    if not run.scope.shown:
        return Outcome.UNMATCHED if rounds.used_on_replicas(run, node, [key.name]).any() else None
    now = evidence.observe(node, key.name, run.scope.own_reads)
    if now is None:
        return Outcome.GONE
    if change := run.scope.shown[key.index].exceeded_by(now, evidence.traces_of(node, run.scope.own_reads)):
        run.note(change)
        return Outcome.CHANGED
    return None


def _discard_remains(run: Run) -> None:
    """What a cancelled gradual delete left. The backup has all of it."""
    if remains := run.state.get("remains"):
        name = keynames.parse(remains)
        tombstones.unlink(run, run.link.node_of(name), Key(name, 0, 0, run.scope.filters, {"tombstone": remains}))
        del run.state["remains"]
