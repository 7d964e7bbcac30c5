"""Four deployments of four versions, and the means to write to them through faults."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from keywatch.servers.slots import SLOT_COUNT, slot_of
from lab.servers import Cluster, Group, Replicated, Sentinelled, Server

PASSWORD = "soak-password"
# Their cost grows with a key or with the keyspace.
_UNBOUNDED = "-keys -hgetall -hkeys -hvals -smembers -dump -lrange -zrange -sync -psync -monitor -debug"
CONFIG = (
    # A killed process then loses nothing, so that only a failover can drop a write.
    "appendonly yes",
    "appendfsync no",
    # Every use of a key counts, for good.
    "maxmemory-policy volatile-lfu",
    "lfu-log-factor 0",
    "lfu-decay-time 0",
    f"user scanner on >{PASSWORD} ~* +@all -@write {_UNBOUNDED}",
    f"user remedies on >{PASSWORD} ~* +@all",
)


class Shop:
    """One registered instance: its servers, and which of them is the primary of a slot just now."""

    def __init__(self, name: str, group: Group) -> None:
        self.name, self.group, self.instance = name, group, 0
        self.nodes = [server for server in group.servers if server is not getattr(group, "sentinel", None)]
        self.shards = len(group.primaries) if isinstance(group, Cluster) else 1
        self.failovers = 0
        # From each node's ACL log, when it was killed and at the end.
        self.denied_to_scanner = set[str]()
        self._clients = {server.port: _impatient(server.port) for server in group.servers}
        self._lock, self._ranges = threading.Lock(), self._ask_for_ranges()

    @property
    def url(self) -> str:
        return self.group.url.replace("://", f"://scanner:{PASSWORD}@")

    def primary(self, key: bytes) -> Any:
        slot = slot_of(key)
        return self._clients[next(port for first, last, port in self._ranges if first <= slot <= last)]

    def primaries(self) -> list[Server]:
        return [node for node in self.nodes if node.port in {port for *_, port in self._ranges}]

    def refresh(self) -> None:
        with self._lock, suppress(redis.RedisError):
            ranges = self._ask_for_ranges()
            if sum(last - first + 1 for first, last, _ in ranges) == SLOT_COUNT:
                self.failovers += len(set(ranges) - set(self._ranges))
                self._ranges = ranges

    def is_whole(self) -> bool:
        """Every shard has one primary that all agree on, and every replica follows."""
        self.refresh()
        with suppress(redis.RedisError):
            infos = {node: self._clients[node.port].info() for node in self.nodes}
            primaries = [node for node, info in infos.items() if info["role"] == "master"]
            is_following = all(info.get("master_link_status", "up") == "up" for info in infos.values())
            if isinstance(self.group, Cluster):
                views = [self._clients[node.port].execute_command("CLUSTER", "NODES") for node in self.nodes]
                is_following &= not any(b"fail" in view for view in views)
            return is_following and primaries == self.primaries() and not any(i["loading"] for i in infos.values())
        return False

    def read_acl_log(self, node: Server) -> None:
        if node in self.nodes:
            with suppress(redis.RedisError):
                log = self._clients[node.port].execute_command("ACL", "LOG", 128)
                for entry in (dict(zip(flat[::2], flat[1::2], strict=True)) for flat in log):
                    if entry[b"username"] == b"scanner":
                        self.denied_to_scanner.add(entry[b"object"].decode())

    def keys(self, pattern: bytes) -> Iterator[tuple[Any, bytes]]:
        """Each with a patient client of its primary."""
        for node in self.primaries():
            yield from ((node.client, name) for name in set(node.client.scan_iter(pattern, 5000)))

    def _ask_for_ranges(self) -> list[tuple[int, int, int]]:
        if isinstance(self.group, Sentinelled):
            sentinel = self._clients[self.group.sentinel.port]
            return [
                (0, SLOT_COUNT - 1, int(sentinel.execute_command("SENTINEL", "get-master-addr-by-name", "shop")[1]))
            ]
        if not isinstance(self.group, Cluster):
            return [(0, SLOT_COUNT - 1, self.nodes[0].port)]
        # A node that has just woken may believe an old map, so the map with the highest epochs counts.
        views = []
        for node in self.nodes:
            with suppress(redis.RedisError):
                rows = map(bytes.split, self._clients[node.port].execute_command("CLUSTER", "NODES").splitlines())
                owners = [row for row in rows if len(row) > 8]
                views.append((sum(int(row[6]) for row in owners), sorted(map(_range_of, owners))))
        return max(views, default=(0, []))[1]


def start(stack: ExitStack) -> list[Shop]:
    return [
        Shop("standalone", stack.enter_context(Server(*CONFIG, flavour="redis-6"))),
        Shop("replicated", stack.enter_context(Replicated(*CONFIG, flavour="redis-7"))),
        Shop("sentinel", stack.enter_context(Sentinelled(*CONFIG, flavour="valkey"))),
        Shop("cluster", stack.enter_context(Cluster(*CONFIG, with_replicas=True, flavour="redis-8"))),
    ]


def beside(key: bytes, prefix: bytes) -> bytes:
    """A name in the key's slot."""
    return b"%s{%d}" % (prefix, _tags()[slot_of(key)])


@cache
def _tags() -> dict[int, int]:
    tags: dict[int, int] = {}
    numbers = count()
    while len(tags) < SLOT_COUNT:
        tags.setdefault(slot_of(b"%d" % (number := next(numbers))), number)
    return tags


def _range_of(row: list[bytes]) -> tuple[int, int, int]:
    first, last = map(int, row[8].split(b"-"))
    return first, last, int(row[1].partition(b"@")[0].rpartition(b":")[2])


def _impatient(port: int) -> Any:
    never = Retry(NoBackoff(), 0)
    return redis.Redis("127.0.0.1", port, protocol=2, socket_timeout=1, socket_connect_timeout=1, retry=never)
