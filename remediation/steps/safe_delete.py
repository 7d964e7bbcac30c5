"""Safe delete: move data into a tombstone, back that up, and only then free it.

The phases are "detach", "backup" and "free". Until "free" the tombstone is whole and can be put back.
"""

from collections.abc import Callable

from keywatch import units
from remediation.steps import backup, tombstones
from remediation.steps.halts import Failure
from remediation.steps.link import Node
from remediation.steps.outcomes import Outcome
from remediation.steps.records import Vanished
from remediation.steps.run import Run
from remediation.steps.tombstones import Key

MOST_ATTEMPTS = 3

Detach = Callable[[Run, Node, Key], Outcome]
Free = Callable[[Run, Node, Key], None]


def safe_delete(
    run: Run,
    key: Key,
    *,
    with_backup: bool,
    detach: Detach = tombstones.detach,
    free: Free = tombstones.unlink,
    span: backup.Span = (0, 0.98),
) -> Outcome:
    node, state = run.link.node_of(key.name), key.state
    if with_backup and "tombstone" not in state:
        # Neither of these counts as a use of the key.
        if node.read(["TYPE", key.name])[0].decode() not in (*backup.BY_TYPE, "none"):
            return Outcome.NO_BACKUP
        run.journal.check_room(node.reader.ask("MEMORY", "USAGE", key.name) or 0)
    while state.get("phase") != "free":
        # Another process may lack what the last one had, so everything is checked again.
        if state.get("phase") != "backup" or state["detached_on"] != node.run_id:
            state["phase"] = "detach"
            if (outcome := detach(run, node, key)) != Outcome.DONE:
                return Outcome.EVICTED if outcome == Outcome.GONE and "detached_on" in state else outcome
            run.wait_for_replicas(node)
        try:
            _prepare_to_free(run, node, key, with_backup, span)
        except Vanished:
            run.journal.discard(key.page, key.index)
            return Outcome.EVICTED
    free(run, node, key)
    run.wait_for_replicas(node)
    if tombstones.exists(node, key.tombstone):
        raise Failure(f"{state['tombstone']} still exists after it was deleted.")
    run.state["freed"] = run.state.get("freed", 0) + state["bytes"]
    return Outcome.DONE


def wind_down(run: Run, key: Key, put_back: Callable[[Run, Node, Key], str] = tombstones.put_back) -> str:
    """Raises `Failure` if the tombstone stays."""
    if "tombstone" not in key.state:
        return ""
    node = run.link.node_of(key.name)
    # After Keywatch's own database was restored, the freeing may have begun although the phase says otherwise.
    may_be_freeing = run.state.get("restored") and key.state.get("phase") == "backup"
    if key.state.get("phase") != "free" and not may_be_freeing:
        sentence = put_back(run, node, key)
        run.journal.discard(key.page, key.index)
        return sentence
    try:
        left = backup.size_up(node, key.tombstone)["length"]
    except Vanished:
        run.state["freed"] = run.state.get("freed", 0) + key.state["bytes"]
        return f"{key} was already dealt with."
    if left < key.state["length"]:
        raise Failure(
            f"{key} is deleted in part: {left:,} of its {units.count(key.state['length'], 'element')} "
            f"remain in {key.state['tombstone']}."
        )
    # Nothing was freed yet. The phase goes back first, so that a crash cannot leave the key marked as done.
    key.state["phase"] = "detach"
    run.current_page.outcomes[key.index] = Outcome.WAITING
    run.save()
    return wind_down(run, key, put_back)


def _prepare_to_free(run: Run, node: Node, key: Key, with_backup: bool, span: backup.Span) -> None:
    state = key.state
    if state["phase"] == "detach":
        state.update(backup.size_up(node, key.tombstone), phase="backup", detached_on=node.run_id, run_id=None)
    if with_backup:
        if state["type"] not in backup.BY_TYPE:
            raise Failure(f"{key} is of type {state['type']}, which cannot be backed up.")
        backup.copy(run, node, key, key.tombstone, backup.BY_TYPE[state["type"]], span)
        # Only a hash whose fields expire may have shrunk. A scan may give an element twice, but never skips one.
        length = backup.size_up(node, key.tombstone)["length"]
        if state["copied"] < length:
            state.update(attempts=state.get("attempts", 0) + 1, run_id=None)
            if state["attempts"] >= MOST_ATTEMPTS:
                raise Failure(f"The backup of {key} holds {state['copied']:,} of its {length:,} elements.")
            return
        backup.seal(run, key, length)
    state["phase"] = "free"
    run.current_page.outcomes[key.index] = Outcome.DONE
    run.save()
