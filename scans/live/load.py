"""A node's load and memory, worked out from INFO."""

from dataclasses import dataclass

from keywatch.servers.connection import Info, key_counts
from keywatch.servers.vitals import cpu_seconds

_COUNTERS = {
    "ops": "total_commands_processed",
    "bytes_in": "total_net_input_bytes",
    "bytes_out": "total_net_output_bytes",
    "evictions": "evicted_keys",
    "expirations": "expired_keys",
}
RATES = (*_COUNTERS, "cpu")
MEMORY_PARTS = ("data", "client_buffers", "replica_buffers", "overhead", "fragmentation")
LEVELS = (*MEMORY_PARTS, "maxmemory", "clients", "keys")
# A rate over a longer silence would be drawn as if it were this minute's.
LONGEST_INTERVAL_SECONDS = 600


@dataclass(frozen=True)
class Counters:
    """Totals since the process started or CONFIG RESETSTAT, as read at a Unix time."""

    at: float
    run_id: str
    uptime: int
    totals: dict[str, float]

    @classmethod
    def read(cls, info: Info, at: float) -> "Counters":
        totals = {name: float(info[field]) for name, field in _COUNTERS.items() if field in info}
        if "used_cpu_sys" in info:
            totals["cpu"] = cpu_seconds(info)
        return cls(at, info.get("run_id", ""), int(info.get("uptime_in_seconds", 0)), totals)


def rates(before: Counters | None, now: Counters) -> dict[str, float]:
    """Per second. A rate that cannot be known is left out, and is never negative or a spike."""
    if before is None or not 0 < now.at - before.at <= LONGEST_INTERVAL_SECONDS:
        return {}
    seconds = now.at - before.at
    if now.run_id != before.run_id or now.uptime < before.uptime:
        # A process that is older than the interval did not restart: the address now leads to another one.
        if now.uptime > seconds + 1:
            return {}
        return {name: total / max(now.uptime, 1) for name, total in now.totals.items()}
    grown = {name: total - before.totals[name] for name, total in now.totals.items() if name in before.totals}
    if any(amount < 0 for amount in grown.values()):
        # CONFIG RESETSTAT, at a moment that nothing records. It leaves only the CPU's clock running.
        grown = {name: amount for name, amount in grown.items() if name == "cpu" and amount >= 0}
    return {name: amount / seconds for name, amount in grown.items()}


def levels(info: Info) -> dict[str, float]:
    """What the server leaves out of INFO is left out here, and not taken for zero."""
    found: dict[str, float] = {"keys": sum(key_counts(info).values())}
    found |= _sum_of(info, "clients", "connected_clients") | _sum_of(info, "maxmemory", "maxmemory")
    if "used_memory" in info:
        used = int(info["used_memory"])
        parts = _sum_of(info, "client_buffers", "mem_clients_normal")
        # From 7.0 replicas share the backlog's buffer, and `mem_clients_slaves` is only what exceeds it.
        parts |= _sum_of(info, "replica_buffers", "mem_clients_slaves", "mem_replication_backlog")
        parts |= _sum_of(info, "overhead", "used_memory_startup", "mem_aof_buffer", "mem_cluster_links")
        # With the tables that hold the keys, which `used_memory_dataset` leaves out.
        found |= {**parts, "data": max(used - sum(parts.values()), 0)}
        if "used_memory_rss" in info:
            found["fragmentation"] = max(int(info["used_memory_rss"]) - used, 0)
    return found


def _sum_of(info: Info, name: str, *fields: str) -> dict[str, float]:
    present = [int(info[field]) for field in fields if field in info]
    return {name: sum(present)} if present else {}
