"""Read what is new in a node's slow log. No value leaves this module.

Entry IDs count up for the life of a process, through SLOWLOG RESET too, and start from 0 after a restart.
"""

from dataclasses import dataclass, field
from typing import Any

from keywatch import keynames
from keywatch.servers.connection import CLIENT_NAME, Connection
from scans.live.load_nodes import Node, not_allowed
from scans.live.slow_log_keys import name_and_keys, shapes_of

# Most minutes add few entries, so the first request is small. An entry holds 4 KiB at most.
REQUEST_SIZES = (16, 128, 1024)


@dataclass(frozen=True)
class Mark:
    """The newest entry that has been collected."""

    run_id: str
    id: int
    # Its time, duration and client's port, which tell it from another process's entry with that ID.
    stamp: str


@dataclass(frozen=True)
class Entry:
    at: int
    microseconds: int
    command: str
    # As the log has them, so a long name is cut.
    keys: tuple[bytes, ...]
    caller: str
    caller_name: str

    @property
    def is_own(self) -> bool:
        return self.caller_name == CLIENT_NAME


@dataclass
class Harvest:
    mark: Mark | None
    entries: list[Entry] = field(default_factory=list)
    # Entries that were pushed out of the log, or reset, before they could be read.
    missed: int = 0
    problem: str = ""


def collect(connection: Connection, node: Node, mark: Mark | None) -> Harvest:
    run_id = node.info.get("run_id", "")
    for size in REQUEST_SIZES:
        logged = connection.ask("SLOWLOG", "GET", size)
        if logged is None:
            return Harvest(mark, problem=not_allowed("SLOWLOG GET", node.address))
        last_id = mark.id if mark and _is_same_process(mark, run_id, logged) else -1
        if len(logged) < size or logged[-1][0] <= last_id + 1:
            break
    new = [entry for entry in reversed(logged) if entry[0] > last_id]
    if not new:
        return Harvest(mark)
    newest = _stamp(logged[0])
    _credit_scripts(new)
    shapes = shapes_of(connection, [entry[3][0] for entry in new if entry[3]])
    entries = [
        Entry(entry[1], entry[2], *name_and_keys(entry[3], shapes), *_caller(entry))
        for entry in new
        if not _is_replicated(entry, node)
    ]
    return Harvest(Mark(run_id, logged[0][0], newest), entries, missed=new[0][0] - last_id - 1 if mark else 0)


def _is_same_process(mark: Mark, run_id: str, logged: list[Any]) -> bool:
    if run_id and mark.run_id:
        return run_id == mark.run_id
    # Without INFO, a restart shows in IDs that have gone back, or that now stand for other commands.
    if logged and logged[0][0] < mark.id:
        return False
    return all(_stamp(entry) == mark.stamp for entry in logged if entry[0] == mark.id)


def _stamp(entry: list[Any]) -> str:
    return f"{entry[1]} {entry[2]} {_client_address(entry)[1]}"


def _credit_scripts(entries: list[Any]) -> None:
    """What a script calls is logged with no client, just before the script itself, which took longer still."""
    client = None
    for entry in reversed(entries):
        if _client_address(entry)[0]:
            client = entry[4:6] if entry[3] and entry[3][0].upper().startswith((b"EVAL", b"FCALL")) else None
        elif client:
            entry[4:6] = client


def _client_address(entry: list[Any]) -> tuple[str, str]:
    """Redis Enterprise has no client in its entries."""
    address = entry[4] if len(entry) > 5 and isinstance(entry[4], bytes) else b""
    host, _, port = keynames.show(address, 200).rpartition(":")
    return host.strip("[]?"), port


def _caller(entry: list[Any]) -> tuple[str, str]:
    """The host without its port, which differs with every connection, and the name that the client gave itself."""
    host, _ = _client_address(entry)
    if not host:
        return "an unknown client", ""
    return host, keynames.show(entry[5], 100) if entry[5] else ""


def _is_replicated(entry: list[Any], node: Node) -> bool:
    """A replica logs the primary's slow writes again, with the primary as their client."""
    primary_port = node.info.get("master_port", str(node.shard.primary.port))
    return not node.is_primary and _client_address(entry)[1] == primary_port
