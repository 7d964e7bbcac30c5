"""From all that the sources saw of one key to one row, which names the source of each figure."""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from keywatch import keynames
from keywatch.servers.measure import KeyState
from keywatch_client.commands import READS
from scans.analysis.cost import GIGABIT_BYTES_PER_SECOND, Severity
from scans.analysis.thresholds import Thresholds
from scans.hot.limits import HotLimits
from scans.hot.lookup import Facts
from scans.hot.sightings import HOTKEYS, LFU, MONITOR, REPORTS, NodeView, Sighting

# What one node serves to clients that do not pipeline, until it is measured.
USUAL_OPS_CAPACITY = 100_000
MOST_LISTED = 8
# The protocol's framing of a GET and its reply.
FRAMING_BYTES = 27
_WHOLE_VALUE = {"GET", "MGET", "GETEX", "GETSET", "SET", "SETEX", "PSETEX", "MSET", "DUMP", "JSON.GET"}
_WHOLE_VALUE |= {"HGETALL", "HKEYS", "HVALS", "SMEMBERS"}

Seen = Sequence[tuple[NodeView, Sighting]]


@dataclass
class HotKey:
    """Rates are per second, over all nodes. Shares are of `node`, where the key weighs most. None is unknown."""

    key: str
    key_base64: str
    db: int
    node: str
    source: str = ""
    # Per figure. One that ends in "~" is worked out from the key's size.
    sources: dict[str, str] = field(default_factory=dict)
    ops_per_second: float | None = None
    bytes_per_second: float | None = None
    reads_per_second: float | None = None
    writes_per_second: float | None = None
    cpu: float | None = None
    share: float | None = None
    share_of: str = ""
    lfu_counter: int | None = None
    commands: dict[str, float] = field(default_factory=dict)
    callers: dict[str, float] = field(default_factory=dict)
    # Operations per second on each node.
    nodes: dict[str, float] = field(default_factory=dict)
    # Operations per second by the server's own figures, and those of applications that follow rules.
    seen_by_server: float | None = None
    through_library: float = 0
    absorbed_per_second: float = 0
    type: str = ""
    bytes: int | None = None
    length: int | None = None
    missing: bool | None = None
    big: bool = False
    # Which of "operations", "share" and "lfu" it is over.
    exceeds: list[str] = field(default_factory=list)

    @property
    def name(self) -> Any:
        return b64decode(self.key_base64)

    @property
    def load(self) -> float:
        """Roughly how much of a usual node it takes."""
        processor = max((self.ops_per_second or 0) / USUAL_OPS_CAPACITY, self.cpu or 0)
        return processor + (self.bytes_per_second or 0) / GIGABIT_BYTES_PER_SECOND

    @property
    def severity(self) -> Severity:
        return Severity(1 + sum(self.load >= limit for limit in (0.05, 0.2, 0.5)))

    @property
    def rank(self) -> tuple[Any, ...]:
        return bool(self.exceeds) and self.big, bool(self.exceeds), self.load, self.lfu_counter or 0

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "severity": self.severity.name.lower()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "HotKey":
        return cls(**{name: data[name] for name in cls.__dataclass_fields__ if name in data})


def merge(name: bytes, facts: Facts, seen: Seen, limits: HotLimits, thresholds: Thresholds) -> HotKey:
    state = facts.state
    key = HotKey(keynames.show(name), b64encode(name).decode(), facts.db, seen[0][0].address, missing=facts.missing)
    if state:
        key.type, key.bytes, key.length = state.type, state.bytes, state.length
        key.big = bool(thresholds.limits_for(name).exceeded_by(state))
    by_source = {source: [pair for pair in seen if pair[1].source == source] for source in (MONITOR, REPORTS, HOTKEYS)}
    for _, reported in by_source[REPORTS]:
        key.through_library, key.absorbed_per_second = reported.through_library, reported.absorbed
    # The server sees every caller, and reports only those that send them.
    _count_calls(key, by_source[MONITOR] or by_source[REPORTS])
    key.seen_by_server = key.ops_per_second if by_source[MONITOR] else None
    traffic = _add_tracking(key, by_source[HOTKEYS], facts)
    if key.bytes_per_second is None and key.commands and facts.missing is not None:
        key.bytes_per_second = sum(rate * _call_bytes(command, name, state) for command, rate in key.commands.items())
        key.sources["bytes_per_second"] = key.sources["ops_per_second"] + "~"
        total = sum(key.nodes.values()) or 1
        traffic = {address: key.bytes_per_second * ops / total for address, ops in key.nodes.items()}
    key.commands = _top(key.commands)
    if counters := [each.lfu_counter for _, each in seen if each.lfu_counter is not None]:
        key.lfu_counter, key.sources["lfu_counter"] = max(counters), LFU
    key.source = next(iter(key.sources.values())).rstrip("~")
    _judge(key, seen, traffic, limits.of_key(name))
    return key


def _count_calls(key: HotKey, seen: Seen) -> None:
    if not seen:
        return
    key.commands = _sum(each.commands for _, each in seen)
    key.callers = _top(_sum(each.callers for _, each in seen))
    key.nodes = {view.address: sum(each.commands.values()) for view, each in seen}
    key.ops_per_second = sum(key.commands.values())
    key.reads_per_second = sum(rate for command, rate in key.commands.items() if command in READS)
    key.writes_per_second = sum(rate for command, rate in key.commands.items() if command not in READS)
    key.sources |= dict.fromkeys(("ops_per_second", "commands"), seen[0][1].source)


def _add_tracking(key: HotKey, seen: Seen, facts: Facts) -> dict[str, float]:
    """Returns the key's bytes per second on each node."""
    traffic = {view.address: each.bytes_per_second for view, each in seen if each.bytes_per_second is not None}
    if seen:
        key.cpu, key.sources["cpu"] = sum(each.cpu or 0 for _, each in seen), HOTKEYS
    if traffic:
        key.bytes_per_second, key.sources["bytes_per_second"] = sum(traffic.values()), HOTKEYS
    if traffic and key.sources.get("ops_per_second") != MONITOR and (facts.missing or key.type == "string"):
        # Nearly every call on a string carries its value once. On a collection, a call could carry anything.
        nodes = {address: rate / _call_bytes("GET", key.name, facts.state) for address, rate in traffic.items()}
        key.seen_by_server = sum(nodes.values())
        # Reports are exact, unless much of the traffic comes from callers that send none.
        if sum(nodes.values()) > 1.5 * (key.ops_per_second or 0):
            key.nodes, key.ops_per_second = nodes, sum(nodes.values())
            key.sources["ops_per_second"] = HOTKEYS + "~"
    return traffic


def _call_bytes(command: str, name: bytes, state: KeyState | None) -> float:
    """A call that takes part of a collection is counted as one element, so this errs low."""
    if state is None:
        return FRAMING_BYTES + len(name)
    whole = state.length or 0 if state.type == "string" else state.bytes
    return FRAMING_BYTES + len(name) + (whole if command in _WHOLE_VALUE else whole / max(state.length or 1, 1))


def _judge(key: HotKey, seen: Seen, traffic: dict[str, float], limits: HotLimits) -> None:
    shares: list[tuple[bool, float, str, str, str]] = []
    for view, each in seen:
        if load := view.load:
            figures = (
                (key.nodes.get(view.address), load.ops, "operations", key.sources.get("ops_per_second", "")),
                (traffic.get(view.address), load.traffic, "traffic", key.sources.get("bytes_per_second", "")),
                (each.cpu_share, 1, "CPU", HOTKEYS),
            )
            shares += [
                (not load.is_idle, min(part / whole, 1), what, view.address, source)
                for part, whole, what, source in figures
                if part is not None and whole
            ]
    is_in_use = False
    if shares:
        is_in_use, key.share, key.share_of, key.node, key.sources["share"] = max(shares)
    over = {
        "operations": (key.ops_per_second or 0) >= limits.ops_per_second,
        "share": is_in_use and (key.share or 0) * 100 >= limits.share_percent,
        # A counter stays high for hours, so it decides only where nothing has measured the key now.
        "lfu": key.source == LFU and (key.lfu_counter or 0) >= limits.lfu_counter,
    }
    key.exceeds = [limit for limit, is_over in over.items() if is_over]


def _sum(rates: Iterable[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for each in rates:
        total.update(each)
    return dict(total)


def _top(rates: dict[str, float]) -> dict[str, float]:
    return dict(sorted(rates.items(), key=lambda item: -item[1])[:MOST_LISTED])
