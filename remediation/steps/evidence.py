"""What an approver is shown about a key, and whether the key is still within that."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from keywatch import keynames, units
from keywatch.servers.connection import Connection
from keywatch.servers.errors import Refused
from keywatch.servers.measure import SAMPLES, measure, sizing
from remediation.steps.criteria import Criteria
from remediation.steps.link import Node

# A key that was touched this recently is shown as in use.
IN_USE_SECONDS = 60
# A new key's LFU counter. Only minutes without a use bring it lower.
FRESH_COUNTER = 5
# Idle times are whole seconds, from a clock that the server updates ten times a second.
CLOCK_SLACK_SECONDS = 2

Spans = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Use:
    """The latest sign of a read or write, on any node that serves the key."""

    idle: int | None = None
    counter: int | None = None
    nodes: int = 0
    # Why the figures prove nothing, if they do not.
    doubt: str = ""

    @property
    def is_recent(self) -> bool:
        if self.counter is not None:
            return self.counter >= FRESH_COUNTER
        return self.idle is not None and self.idle < IN_USE_SECONDS

    @property
    def verdict(self) -> str:
        return "in use" if self.is_recent else "unknown" if self.doubt else "unused"

    @property
    def sentence(self) -> str:
        where = "the server" if self.nodes == 1 else f"all {self.nodes} nodes that hold it"
        if self.verdict == "unknown":
            return f"Whether it is in use is unknown: {self.doubt}."
        if self.counter is not None:
            state = "It was used recently" if self.is_recent else "It has not been used for some minutes at least"
            return f"{state}: its LFU counter is {self.counter} on {where}, and a new key starts at {FRESH_COUNTER}."
        idle = units.duration(self.idle or 0)
        state = f"It was read or written {idle} earlier" if self.is_recent else f"Nobody had touched it for {idle}"
        return f"{state}, going by OBJECT IDLETIME on {where}."


@dataclass(frozen=True)
class Shown:
    # As `keynames.show` writes it.
    key: str
    type: str
    byte_count: int
    length: int | None
    ttl_ms: int | None
    use: Use
    at: float

    @property
    def name(self) -> bytes:
        return keynames.parse(self.key)

    @property
    def most_length(self) -> int:
        return 0 if self.length is None else self.length + self.length // 10 + 10

    @property
    def most_bytes(self) -> int:
        """Sizes are sampled, and jump when a table doubles, so they get more room than lengths."""
        return self.byte_count * 3 // 2 + 4096

    @property
    def criteria(self) -> Criteria:
        return Criteria(type=self.type, max_length=self.most_length)

    @property
    def extent(self) -> str:
        counted = self.length is not None and self.type != "string"
        return units.size(self.byte_count) + (f", {units.count(self.length or 0, 'element')}" if counted else "")

    def exceeded_by(self, now: "Shown", own_reads: Spans) -> str:
        """How the key has gone beyond what was shown, or ""."""
        key = keynames.show(self.name, 80)
        if now.type != self.type:
            return f"{key} changed from a {self.type} to a {now.type}."
        if (now.length or 0) > self.most_length or now.byte_count > self.most_bytes:
            return f"{key} grew from {self.extent} to {now.extent}."
        return "" if self.use.is_recent or not self._was_used(now, own_reads) else f"{key} came into use."

    def _was_used(self, now: "Shown", own_reads: Spans) -> bool:
        if self.use.counter is not None and now.use.counter is not None:
            # Each of our reads asks at most two lengths.
            return now.use.counter > self.use.counter + 2 * sum(end >= self.at for _, end in own_reads)
        if self.use.idle is None or now.use.idle is None:
            return False
        used_at = now.at - now.use.idle
        return used_at > self.at - self.use.idle + CLOCK_SLACK_SECONDS and not _within(used_at, own_reads)


def observe(node: Node, name: bytes, own_reads: Spans, *, measured: bool = True) -> Shown | None:
    """None if there is no such key. Use is read first, because asking a length may count as one.

    Unless `measured`, no length is asked where it would count, so that the key still passes an idle filter.
    """
    use = _use(node, name, traces_of(node, own_reads))
    at = time.time()
    if not measured and not node.reads_leave_no_trace:
        kind, byte_count, ttl = node.read(["TYPE", name], sizing(name, SAMPLES), ["PTTL", name])
        return Shown(keynames.show(name), kind.decode(), byte_count, None, ttl, use, at) if byte_count else None
    (state,) = measure(node.reader, [name])
    if state is None:
        return None
    return Shown(keynames.show(name), state.type, state.bytes, state.length, state.ttl_ms, use, at)


def traces_of(node: Node, own_reads: Spans) -> Spans:
    return () if node.reads_leave_no_trace else own_reads


def _use(node: Node, name: bytes, own_reads: Spans) -> Use:
    doubts = [f"replica {address} did not answer" for address, replica in node.replicas.items() if not replica]
    readings = [_reading(each, name) for each in (node.reader, *node.replicas.values()) if each]
    idles = [idle for idle, _ in readings if idle is not None]
    counters = [counter for _, counter in readings if counter is not None]
    if node.is_forking:
        doubts.append(f"{node.address} records no use while it saves a snapshot")
    if (None, None) in readings:
        doubts.append("a node did not answer OBJECT IDLETIME or OBJECT FREQ")
    if (node.reader.ask("OBJECT", "REFCOUNT", name) or 1) > 2:
        return Use(nodes=len(readings), doubt="it holds a small number, and all keys that do share one idle time")
    ours = [idle for idle in idles if idle < IN_USE_SECONDS and _within(time.time() - idle, own_reads)]
    if ours and len(ours) == sum(idle < IN_USE_SECONDS for idle in idles):
        return Use(nodes=len(readings), doubt="the last read was Keywatch's own, which this server does not tell apart")
    return Use(min(idles, default=None), max(counters, default=None), len(readings), ", and ".join(doubts))


def _reading(connection: Connection, name: bytes) -> tuple[int | None, int | None]:
    """A server keeps either an idle time or an LFU counter, and refuses to give the other."""
    replies = connection.pipeline([["OBJECT", "IDLETIME", name], ["OBJECT", "FREQ", name]])
    idle, counter = (None if isinstance(reply, Refused) else reply for reply in replies)
    return idle, counter


def _within(moment: float, spans: Spans) -> bool:
    return any(start - CLOCK_SLACK_SECONDS <= moment <= end + CLOCK_SLACK_SECONDS for start, end in spans)
