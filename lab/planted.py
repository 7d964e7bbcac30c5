"""Big keys that are hard to find, and the command lists of managed services."""

from collections.abc import Iterator

from keywatch.servers.connection import Command
from lab.keyspaces import collection

LONG_NAME = b"long:" + b"x" * 100_000
BINARY_NAME = b"bin:\xff\x00\r\n$3\r\n\xfe"
# Name: type and length.
OVER_A_LENGTH = {
    b"big:hash": ("hash", 5001),
    b"big:set": ("set", 5001),
    b"big:zset": ("zset", 5001),
    b"big:list": ("list", 5001),
    b"big:stream": ("stream", 5001),
    b"list:of:ones": ("list", 5001),
    b"big:string": ("string", 10241),
    b"": ("string", 10241),
    BINARY_NAME: ("string", 10241),
    LONG_NAME: ("string", 10241),
}
OVER_IN_MEMORY = {
    b"hides:hash": ("hash", 3001),
    b"hides:few": ("hash", 41),
    b"hides:set": ("set", 1501),
    b"hides:zset": ("zset", 4001),
    b"hides:list": ("list", 2001),
    b"hides:stream": ("stream", 2001),
}
PLANTED = OVER_A_LENGTH | OVER_IN_MEMORY

_NODE_ADMIN = "CONFIG DEBUG SYNC PSYNC BGSAVE SAVE MIGRATE REPLICAOF"
# Commands that each service lacks, as their documentation lists them.
SERVICES = {
    "ElastiCache": _NODE_ADMIN,
    "ElastiCache Serverless": f"{_NODE_ADMIN} MEMORY OBJECT MONITOR SLOWLOG LATENCY WAIT KEYS PSUBSCRIBE CLIENT",
    "Azure": "CONFIG DEBUG BGSAVE SAVE MIGRATE SLAVEOF ACL SYNC PSYNC REPLCONF",
    "Memorystore": "CONFIG DEBUG BGSAVE MIGRATE ACL CLUSTER CLIENT COMMAND MONITOR OBJECT",
    "Redis Cloud": "SYNC PSYNC REPLCONF ROLE READONLY LATENCY DEBUG",
}


def renamed_away(commands: str) -> list[str]:
    return [f'rename-command {command} ""' for command in commands.split()]


def plant() -> Iterator[Command]:
    """PLANTED, and keys that are exactly at a threshold and must not be reported."""
    huge = b"h" * (6 * 1024**2)
    for name, (kind, length) in OVER_A_LENGTH.items():
        if kind == "string":
            yield ["SET", name, b"s" * length]
        elif name == b"list:of:ones":
            yield ["RPUSH", name, *[1] * length]
        else:
            yield from collection(kind, name, length)
    last = {"hash": ["HSET", "huge"], "set": ["SADD"], "zset": ["ZADD", "1e9"], "list": ["RPUSH"]}
    for name, (kind, length) in OVER_IN_MEMORY.items():
        yield from collection(kind, name, length - 1)
        verb, *arguments = last.get(kind, ["XADD", "*", "huge"])
        yield [verb, name, *arguments, huge]
    yield ["SET", "edge:string", b"s" * 10240]
    yield from collection("hash", "edge:hash", 5000)
