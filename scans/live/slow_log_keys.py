"""Which arguments of a logged command are key names. All the others are values, and are dropped.

Common commands are listed here, because managed services may block COMMAND. The server is asked about the rest.
A command that neither knows keeps no argument at all.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keywatch.servers.connection import Connection

# The slow log keeps this much of an argument, unless Redis 8.8 is told otherwise.
LONGEST_ARGUMENT = 128
UNKNOWN_COMMAND = "(other)"


class Shape(NamedTuple):
    """Keys stand from `first` to `last` (from the end if negative), and after a count that stands at `count_at`."""

    name: str
    first: int = 0
    last: int = 0
    step: int = 1
    count_at: int = 0


_POSITIONS: dict[tuple[int, ...], str] = {
    (1, 1): """
        APPEND BITCOUNT BITFIELD BITPOS DECR DECRBY DUMP EXPIRE EXPIREAT GEOADD GEORADIUS GEORADIUSBYMEMBER GEOSEARCH
        GET GETBIT GETDEL GETEX GETRANGE GETSET HDEL HEXISTS HGET HGETALL HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET
        HRANDFIELD HSCAN HSET HSETNX HSTRLEN HVALS INCR INCRBY INCRBYFLOAT LINDEX LINSERT LLEN LPOP LPOS LPUSH LPUSHX
        LRANGE LREM LSET LTRIM MOVE PERSIST PEXPIRE PEXPIREAT PFADD PSETEX PTTL RESTORE RPOP RPUSH RPUSHX SADD SCARD
        SET SETBIT SETEX SETNX SETRANGE SISMEMBER SMEMBERS SMISMEMBER SORT SORT_RO SPOP SRANDMEMBER SREM SSCAN STRLEN
        TTL TYPE XACK XADD XAUTOCLAIM XCLAIM XDEL XLEN XPENDING XRANGE XREVRANGE XTRIM ZADD ZCARD ZCOUNT ZINCRBY
        ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK
        ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE KEYS""",
    (1, 2): "BLMOVE BRPOPLPUSH COPY LMOVE RENAME RENAMENX RPOPLPUSH SMOVE ZRANGESTORE",
    (1, -1): "DEL EXISTS MGET PFCOUNT PFMERGE SDIFF SDIFFSTORE SINTER SINTERSTORE SUNION SUNIONSTORE TOUCH UNLINK",
    (1, -2): "BLPOP BRPOP BZPOPMAX BZPOPMIN",
    (1, -1, 2): "MSET MSETNX",
    (2, -1): "BITOP",
    (2, 2): "MEMORY OBJECT XGROUP XINFO",
    (3, 3): "MIGRATE",
    (0, 0, 1, 1): "LMPOP SINTERCARD ZDIFF ZINTER ZINTERCARD ZMPOP ZUNION",
    (0, 0, 1, 2): "BLMPOP BZMPOP EVAL EVALSHA EVALSHA_RO EVAL_RO FCALL FCALL_RO",
    (1, 1, 1, 2): "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE",
    (): """
        ACL AUTH BGREWRITEAOF BGSAVE CLIENT CLUSTER COMMAND CONFIG DEBUG EXEC FLUSHALL FLUSHDB FUNCTION HELLO INFO
        LATENCY PING PSYNC PUBLISH PUBSUB REPLCONF SAVE SCAN SCRIPT SELECT SLOWLOG SPUBLISH SYNC XREAD XREADGROUP""",
}
_LISTED = {name.encode(): Shape(name, *places) for places, names in _POSITIONS.items() for name in names.split()}
_WITH_SUBCOMMAND = re.compile("ACL|CLIENT|CLUSTER|CONFIG|FUNCTION|LATENCY|MEMORY|OBJECT|PUBSUB|SCRIPT|SLOWLOG|XINFO")
_MORE_ARGUMENTS = re.compile(rb"\.\.\. \((\d{1,10}) more arguments\)")
_CUT = re.compile(rb"(.*)\.\.\. \((\d{1,10}) more bytes\)", re.S)


def as_logged(key: bytes, already_cut: int = 0) -> bytes:
    """What the slow log makes of a name: a long one is known only by its start and its length."""
    extra = len(key) + already_cut - LONGEST_ARGUMENT
    return key[:LONGEST_ARGUMENT] + b"... (%d more bytes)" % extra if extra > 0 else key


def _at_usual_length(logged: bytes) -> bytes:
    cut = _CUT.fullmatch(logged)
    if cut is None:
        return as_logged(logged)
    return as_logged(cut[1], int(cut[2])) if len(cut[1]) >= LONGEST_ARGUMENT else logged


def shapes_of(connection: Connection, commands: Iterable[bytes]) -> dict[bytes, Shape]:
    """By upper-case name. A renamed command gets its usual name, since the new one is a secret."""
    unlisted = sorted({command.upper() for command in commands} - _LISTED.keys())
    described = (connection.ask("COMMAND", "INFO", *unlisted) if unlisted else None) or []
    shapes = dict(_LISTED)
    for typed, entry in zip(unlisted, described, strict=False):
        if entry:
            name = entry[0].upper()
            shapes[typed] = _LISTED.get(name) or Shape(name.decode(errors="replace"), entry[3], entry[4], entry[5] or 1)
    return shapes


def name_and_keys(arguments: Sequence[bytes], shapes: dict[bytes, Shape]) -> tuple[str, tuple[bytes, ...]]:
    """For KEYS, its pattern stands in place of a key."""
    shape = shapes.get(arguments[0].upper()) if arguments else None
    if shape is None:
        return UNKNOWN_COMMAND, ()
    total = len(arguments)
    if more := _MORE_ARGUMENTS.fullmatch(arguments[-1]):
        arguments, total = arguments[:-1], total - 1 + int(more[1])
    name = shape.name
    if _WITH_SUBCOMMAND.fullmatch(name) and arguments[1:] and re.fullmatch(rb"[A-Za-z-]{1,24}", arguments[1]):
        name += f" {arguments[1].decode().upper()}"
    keys = [_at_usual_length(key) for place in _places(shape, arguments, total) for key in arguments[place]]
    # MIGRATE of several keys has an empty name in the usual place.
    return name, tuple(dict.fromkeys(key for key in keys if key or shape.name != "MIGRATE"))


def _places(shape: Shape, arguments: Sequence[bytes], total: int) -> Iterable[slice]:
    if shape.first:
        yield slice(shape.first, (shape.last if shape.last >= 0 else total + shape.last) + 1, shape.step)
    if 0 < shape.count_at < len(arguments) and arguments[shape.count_at].isdigit():
        yield slice(shape.count_at + 1, shape.count_at + 1 + int(arguments[shape.count_at]))
    if shape.name in ("XREAD", "XREADGROUP"):
        # A group or a consumer may be called "streams" too.
        options = 4 if shape.name == "XREADGROUP" else 1
        words = [argument.upper() for argument in arguments[options:]]
        if b"STREAMS" in words:
            start = options + words.index(b"STREAMS") + 1
            yield slice(start, start + (total - start) // 2)
