"""What one source saw of one key, and how a node was doing meanwhile. None is unknown."""

from dataclasses import dataclass, field

HOTKEYS, MONITOR, LFU, REPORTS = "hotkeys", "monitor", "lfu", "reports"
SOURCES = {HOTKEYS: "HOTKEYS", MONITOR: "MONITOR bursts", LFU: "LFU counters", REPORTS: "application reports"}
# Per source and node. HOTKEYS gives no more.
MOST_KEYS = 64
LONGEST_NAME = 4096

# Below all of these, a large share of a node is a large share of nothing.
IDLE_OPS, IDLE_BYTES, IDLE_CPU = 200, 1024**2, 0.2


class Unusable(Exception):
    """Why a source cannot be used on a node just now, and what would enable it."""


@dataclass
class Sighting:
    source: str
    name: bytes
    # HOTKEYS does not tell databases apart.
    db: int | None
    # Per second: by command, and by calling host.
    commands: dict[str, float] = field(default_factory=dict)
    callers: dict[str, float] = field(default_factory=dict)
    bytes_per_second: float | None = None
    # Seconds of the main thread per second, and its share of what all commands took.
    cpu: float | None = None
    cpu_share: float | None = None
    lfu_counter: int | None = None
    # Per second: calls of applications that follow rules, and calls that those kept from Redis.
    through_library: float = 0
    absorbed: float = 0


@dataclass
class Load:
    """Per second."""

    ops: float = 0
    cpu: float = 0
    bytes_in: float = 0
    bytes_out: float = 0

    @property
    def traffic(self) -> float:
        return self.bytes_in + self.bytes_out

    @property
    def is_idle(self) -> bool:
        return self.ops < IDLE_OPS and self.traffic < IDLE_BYTES and self.cpu < IDLE_CPU


@dataclass
class NodeView:
    address: str
    is_primary: bool
    # The primary of its shard.
    shard: str = ""
    load: Load | None = None
    # Unix time, operations per second and CPU, about once a second.
    timeline: list[tuple[float, float, float]] = field(default_factory=list)
    sightings: dict[str, list[Sighting]] = field(default_factory=dict)
    # Per source, why it was not used.
    unused: dict[str, str] = field(default_factory=dict)
    # Operations per second, from every key that the bursts saw.
    patterns: dict[bytes, float] = field(default_factory=dict)
    slots: dict[int, float] = field(default_factory=dict)
    # Why the LFU counters were not all read.
    lfu_cut: str = ""
    problem: str = ""

    @property
    def has_rates(self) -> bool:
        return HOTKEYS in self.sightings or MONITOR in self.sightings

    @property
    def is_covered(self) -> bool:
        """Whether a key that is hot here would have been seen, whoever uses it."""
        return not self.problem and (self.has_rates or (LFU in self.sightings and not self.lfu_cut))
