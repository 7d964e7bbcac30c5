"""What each remedy would make of the load that was measured, node by node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keywatch import units
from keywatch_client.rules import Rule
from scans.analysis.cost import GIGABIT_BYTES_PER_SECOND
from scans.hot.merging import USUAL_OPS_CAPACITY, HotKey
from scans.hot.sightings import Load

NETWORK_BYTES_PER_SECOND = 10 * GIGABIT_BYTES_PER_SECOND
# Below this, a node's CPU use is mostly its own upkeep, and says little about its capacity.
TELLING_CPU = 0.1
USUAL_PROCESSES, USUAL_COPIES, USUAL_REPLICAS = 50, 3, 2
LIMIT_PER_PROCESS = 100


@dataclass
class Scenario:
    name: str
    # Per node, as shares of its capacity: the key, and everything else. The key's own node comes first.
    nodes: list[tuple[float, float]]
    catch: str = ""

    @property
    def busiest(self) -> float:
        return max(map(sum, self.nodes))


@dataclass
class WhatIf:
    scenarios: list[Scenario]
    assumptions: list[str]


def what_if(key: HotKey, nodes: list[dict[str, Any]], processes: int = 0, growth: float = 1) -> WhatIf | None:
    """`nodes` are a ranking's. None where no source gave a rate. `growth` multiplies all traffic."""
    loads = {node["address"]: Load(**node["load"]) for node in nodes if node["load"]}
    home = loads.get(key.node)
    if home is None or key.share is None:
        return None
    used, part, assumptions = _use_of_capacity(key, home)
    own = part * used(home) * growth
    here = own, used(home) * growth - own
    shard = next(node["shard"] for node in nodes if node["address"] == key.node)
    peers = [node for node in nodes if node["address"] in loads and node["address"] != key.node]
    others = [used(loads[node["address"]]) * growth for node in peers if node["is_primary"] and node["shard"] != shard]
    replicas = [used(loads[node["address"]]) * growth for node in peers if node["shard"] == shard]
    elsewhere = [(0.0, load) for load in others]

    calls = (key.reads_per_second or 0) + (key.writes_per_second or 0)
    reads = own * ((key.reads_per_second or 0) / calls if calls else 1)
    writes, rate = own - reads, (key.reads_per_second or key.ops_per_second or part * home.ops) * growth
    assumptions += ["No source told reads from writes, so every call counts as a read."] * (not calls)
    assumptions += [f"{USUAL_PROCESSES} application processes are assumed, since none reports."] * (not processes)
    processes = processes or USUAL_PROCESSES

    def capped(per_process: float) -> list[tuple[float, float]]:
        return [(writes + reads * min(processes * per_process / max(rate, 1), 1), here[1]), *elsewhere]

    count = 1 + len(others)
    rest = (here[1] + sum(others)) / (2 * count)
    spread = others or [0.0] * (USUAL_COPIES - 1)
    copy = reads / (1 + len(spread)) + writes
    readers = replicas or [0.0] * USUAL_REPLICAS
    stale = f"Reads may be {units.duration(Rule.stale_seconds)} old."
    return WhatIf(
        [
            Scenario("Now" if growth == 1 else "As it is", [here, *elsewhere]),
            Scenario(
                f"{2 * count} nodes",
                [(own, rest), *[(0.0, rest)] * (2 * count - 1)],
                "The other keys spread out. This one stays whole, on one node.",
            ),
            Scenario("Local cache", capped(1 / Rule.stale_seconds), stale),
            Scenario(
                f"{1 + len(spread)} copies",
                [(copy + writes, here[1]), *((copy, load) for load in spread)],
                f"{stale} It needs a cluster, and each write goes to every copy.",
            ),
            Scenario(
                "Replica reads",
                [(writes, here[1]), *((writes + reads / len(readers), load) for load in readers)],
                f"With {units.count(len(readers), 'replica')}. Reads are as old as the replicas lag.",
            ),
            Scenario(
                "Rate limit",
                capped(LIMIT_PER_PROCESS),
                f"At {LIMIT_PER_PROCESS} reads a second for each process. The rest get a recent reply or a fallback.",
            ),
        ],
        assumptions,
    )


def _use_of_capacity(key: HotKey, home: Load) -> tuple[Callable[[Load], float], float, list[str]]:
    """How full a node is, and the key's part of that, in whichever resource the key's node runs out of first."""
    is_measured, share = home.cpu >= TELLING_CPU and home.ops > 0, key.share or 0
    capacity = home.ops / home.cpu if is_measured else USUAL_OPS_CAPACITY
    if home.traffic / NETWORK_BYTES_PER_SECOND > home.ops / capacity:
        part = share if key.bytes_per_second is None else min(key.bytes_per_second / home.traffic, 1)
        return lambda load: load.traffic / NETWORK_BYTES_PER_SECOND, part, ["Capacity is taken to be a 10 Gbit/s link."]
    part = share
    if key.node in key.nodes and key.share_of != "CPU":
        part = min(key.nodes[key.node] / max(home.ops, 1), 1)
    basis = f"going by the node's {home.cpu:.0%} CPU at {home.ops:,.0f}" if is_measured else "as is usual for one node"
    return lambda load: load.ops / capacity, part, [f"Capacity is about {capacity:,.0f} calls a second, {basis}."]
