"""Back one value up, in parts. A key's last part is its summary, so a backup that has one is complete."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from keywatch import units
from keywatch.servers.connection import Command
from keywatch.servers.measure import measure
from remediation.steps import packing
from remediation.steps.halts import Interrupted
from remediation.steps.link import Node
from remediation.steps.records import READERS, Chunks, Source, Vanished
from remediation.steps.run import Batch, Run
from remediation.steps.streams import read_stream
from remediation.steps.tombstones import NO_EXPIRY, Key

PART_BYTES = 4 * 1024**2
# A run of huge elements among small ones is read whole before the batch can shrink, so batches stay short.
MOST_PER_READ = 1500
# Where in a key's work, from 0 to 1, its backup starts and ends.
Span = tuple[float, float]
Reader = Callable[[Source, Any], Chunks]
BY_TYPE: dict[str, Reader] = {**READERS, "stream": read_stream}
_COMMANDS = {
    "string": "GETRANGE",
    "hash": "HSCAN",
    "list": "LRANGE",
    "set": "SSCAN",
    "zset": "ZRANGE",
    "stream": "XRANGE",
}


def size_up(node: Node, name: bytes) -> dict[str, Any]:
    (found,) = measure(node.reader, [name])
    if found is None:
        raise Vanished
    return {"type": found.type, "length": found.length or 0, "bytes": found.bytes}


def copy(run: Run, node: Node, key: Key, name: bytes, reader: Reader, span: Span) -> None:
    """Store what `reader` yields, from where the last slice stopped."""
    state = key.state
    if state.get("run_id") != node.run_id:
        run.journal.check_room(state["bytes"])
        state.update(run_id=None, position=None, copied=0)
        run.save()
        run.journal.discard(key.page, key.index)
        state["run_id"] = node.run_id
    batch = Batch(run.pace, MOST_PER_READ, state["bytes"] / max(state["length"], 1))
    part, position, copied = bytearray(), state["position"], state["copied"]

    def flush() -> None:
        if part:
            run.journal.store(key.page, key.index, bytes(part))
            part.clear()
        state.update(position=position, copied=copied)
        run.save()

    def absorb(records: list[Command], count: int, following: Any) -> None:
        nonlocal position, copied
        packed = b"".join([packing.pack(record) for record in records if len(record) > 1])
        batch.weigh(count, len(packed) * bool(count))
        part.extend(packed)
        position, copied = following, copied + count
        share = min(copied / max(state["length"], 1), 1)
        run.progress(key.index + span[0] + (span[1] - span[0]) * share, f"Backing up {key}.")

    try:
        for chunk in reader(Source(run, node, name, state["length"], batch), position):
            run.catch_up()
            run.meanwhile = partial(absorb, *chunk)
            if len(part) >= PART_BYTES:
                flush()
        run.catch_up()
    except Interrupted:
        run.catch_up()
        flush()
        raise
    finally:
        run.meanwhile = None
    flush()


def seal(run: Run, key: Key, length: int) -> None:
    """Read the backup back, and add its summary. The caller's next save makes it count."""
    run.doing = f"Checking the backup of {units.count(length, 'element')}."
    for part in run.journal.parts(key.page, key.index):
        run.journal.load(part)
    summary = {name: key.state[name] for name in ("type", "bytes")}
    summary.update(length=length, expiry=key.state.get("expiry", NO_EXPIRY))
    run.journal.store(key.page, key.index, json.dumps(summary).encode())


def summary_of(run: Run, key: Key) -> dict[str, Any]:
    return dict(json.loads(run.journal.load(run.journal.parts(key.page, key.index)[-1])))


def commands(types: set[str]) -> str:
    """For the approver."""
    return " or ".join(command for kind, command in _COMMANDS.items() if kind in types or not types)


def server_seconds(keys: int, elements: int, byte_count: int) -> float:
    return keys * 3e-6 + elements * 0.5e-6 + byte_count / 1e9
