"""Build a value from its backup under a temporary name, and rename it only if the real name is free."""

from collections.abc import Callable, Iterator

from keywatch import units
from keywatch.servers.pacing import SHORT_MEMORY
from remediation.steps import backup, lua, packing, tombstones
from remediation.steps.halts import Failure
from remediation.steps.link import Node, script
from remediation.steps.outcomes import Outcome
from remediation.steps.packing import Packed
from remediation.steps.records import COMMANDS, FIELD_TTLS, STRIDES
from remediation.steps.run import Batch, Run
from remediation.steps.tombstones import NO_EXPIRY, Key

_LENGTH = lua.reading("return length_of(KEYS[1])")
# A server that is short of memory may evict the copy without a word, so each write checks the length first.
_BUILD = lua.writing("""
local key, verb = KEYS[1], ARGV[2]
if ARGV[1] ~= '' and length_of(key) ~= tonumber(ARGV[1]) then return -1 end
if verb == 'FIELD-TTLS' then
  for i = 3, #ARGV, 2 do call('HPEXPIREAT', key, ARGV[i], 'FIELDS', 1, ARGV[i + 1]) end
elseif verb == 'COMMANDS' then
  local i = 3
  while i <= #ARGV do
    local last = i + tonumber(ARGV[i])
    ARGV[ARGV[i + 1] == 'XGROUP' and i + 3 or i + 2] = key
    call(unpack(ARGV, i + 1, last))
    i = last + 1
  end
else
  call(verb, key, unpack(ARGV, 3))
end
return length_of(key)
""")


def restore(run: Run, key: Key, *, renamed: bool) -> Outcome:
    """`key.name` is the name to restore under. Under another name, a value whose TTL has run out gets none."""
    node, state = run.link.node_of(key.name), key.state
    summary = backup.summary_of(run, key)
    if state.get("phase") == "swap" and not tombstones.exists(node, key.tombstone):
        if tombstones.exists(node, key.name):
            return Outcome.RESTORED
        state["phase"] = "build"
    expiry = summary["expiry"]
    if expiry != NO_EXPIRY and expiry <= int(node.writer.call("TIME")[0]) * 1000 + 1000:
        if not renamed:
            return discard(run, key, Outcome.TOO_LATE)
        expiry = NO_EXPIRY
    if tombstones.exists(node, key.name):
        return discard(run, key, Outcome.NAME_TAKEN)
    build(run, node, key)
    outcome = tombstones.attach(run, node, key, expiry)
    run.wait_for_replicas(node)
    # Nothing was left to rename if all of a hash's fields have expired.
    return discard(run, key, Outcome.TOO_LATE if outcome == Outcome.GONE else outcome)


def discard(run: Run, key: Key, outcome: Outcome) -> Outcome:
    if "tombstone" in key.state and outcome != Outcome.RESTORED:
        tombstones.unlink(run, run.link.node_of(key.name), key)
    return outcome


def build(run: Run, node: Node, key: Key) -> None:
    """Fill the key's tombstone from its backup. It ends in the phase "swap"."""
    state, summary = key.state, backup.summary_of(run, key)
    if state.get("phase") == "swap" and state["run_id"] == node.run_id:
        return
    tombstones.reserve(run, key)
    # After a crash the copy may hold more than was recorded, and after a failover less. Then it starts afresh.
    if state.get("run_id") != node.run_id or state.get("phase") != "build" or not state.get("at_rest"):
        tombstones.unlink(run, node, key)
        check_headroom(node, summary["bytes"])
        state.update(phase="build", run_id=node.run_id, position=[0, 0, 0], length=0, ttl_parts=[], timing=False)
    state["at_rest"] = False
    run.save()
    parts = run.journal.parts(key.page, key.index)[:-1]
    if not state["timing"]:
        _replay(run, node, key, parts, summary, lambda verb: verb != FIELD_TTLS)
        if state["length"] < summary["length"]:
            raise Failure(f"The copy of {key} has {state['length']:,} elements instead of {summary['length']:,}.")
        state.update(timing=True, position=[0, 0, 0])
    # Field TTLs come last, because fields that expire would upset the count.
    _replay(run, node, key, list(state["ttl_parts"]), summary, lambda verb: verb == FIELD_TTLS)
    state["at_rest"] = True
    run.wait_for_replicas(node)
    state["phase"] = "swap"
    run.save()


def check_headroom(node: Node, byte_count: int) -> None:
    """Writing into a full server evicts other keys."""
    info = node.writer.info("memory")
    limit = int(info.get("maxmemory", 0))
    room = int(limit * SHORT_MEMORY) - int(info.get("used_memory", 0))
    if limit and byte_count > room:
        raise Failure(
            f"Restoring needs about {units.size(byte_count)}, and {node.address} has {units.size(max(room, 0))} "
            f"left below {SHORT_MEMORY:.0%} of maxmemory."
        )


def length_of(node: Node, name: bytes) -> int:
    return int(node.read(script(_LENGTH, [name]))[0])


def _replay(
    run: Run, node: Node, key: Key, parts: list[int], summary: dict[str, int], wanted: Callable[[bytes], bool]
) -> None:
    state = key.state
    batch = Batch(run.pace, lua.MOST_ARGUMENTS // 2, summary["bytes"] / max(summary["length"], 1))
    first = state["position"]

    def batches() -> Iterator[tuple[Packed, int, list[int]]]:
        for part_number in range(first[0], len(parts)):
            for record_number, record in enumerate(packing.unpack(run.journal.load(parts[part_number]))):
                place = [part_number, record_number]
                if record[0] == FIELD_TTLS and parts[part_number] not in state["ttl_parts"]:
                    state["ttl_parts"].append(parts[part_number])
                if place >= first[:2] and wanted(record[0]):
                    for items, count, end in _batches(record, max(first[2] * (place == first[:2]), 1), batch):
                        yield Packed.of((record[0], *items)), count, [*place, end]

    for packed, count, position in run.ahead(batches()):
        state["at_rest"] = True
        run.wait_turn(node)
        state["at_rest"] = False
        length = run.write(node, _BUILD, [key.tombstone], "" if state["timing"] else state["length"], more=packed)
        if length < 0:
            raise Failure(f"{node.address} evicted the copy of {key} before it was complete.")
        batch.record(count, run.seconds)
        state.update(length=length, position=position)
        run.progress(key.index + 0.95 * min(length / max(summary["length"], 1), 1), f"Restoring {key}.")


def _batches(record: packing.Record, start: int, batch: Batch) -> Iterator[tuple[list[bytes], int, int]]:
    """A record's arguments from `start` on, in runs of whole elements: the run, how many, and where it ends."""
    while start < len(record):
        if record[0] == COMMANDS:
            end, count = start, 0
            while end < len(record) and count < batch.count and end - start < lua.MOST_ARGUMENTS:
                end, count = end + 1 + int(record[end]), count + 1
        else:
            end = min(start + batch.count * STRIDES[record[0]], len(record))
            count = (end - start) // STRIDES[record[0]]
        yield record[start:end], count, end
        start = end
