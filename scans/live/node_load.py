"""A cluster node's load, to set beside its share of the keys."""

from typing import Any

from keywatch.servers.connection import Connection, as_map

BUSIEST_SLOTS = 10


def read_load(node: Connection) -> dict[str, Any]:
    """Slots' CPU times are there only where `cluster-slot-stats-enabled` is on."""
    info = node.info()
    stats = node.ask("CLUSTER", "SLOT-STATS", "ORDERBY", "cpu-usec", "LIMIT", BUSIEST_SLOTS) or []
    return {
        "used_memory": int(info["used_memory"]) if "used_memory" in info else None,
        "ops_per_second": int(info["instantaneous_ops_per_sec"]) if "instantaneous_ops_per_sec" in info else None,
        "slot_cpu_seconds": [[slot, as_map(figures)["cpu-usec"] / 1e6] for slot, figures in stats],
    }
