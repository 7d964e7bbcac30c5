"""Which arguments of a command are key names, and whether it changes them. All other arguments are values."""

from collections.abc import Sequence
from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The reply depends on the one key's value alone, so it can be kept for a while.
CACHEABLE = _names("""
    BITCOUNT BITPOS GEODIST GEOHASH GEOPOS GEOSEARCH GET GETBIT GETRANGE HEXISTS HGET HGETALL HKEYS HLEN HMGET HSTRLEN
    HVALS JSON.GET LINDEX LLEN LPOS LRANGE SCARD SISMEMBER SMEMBERS SMISMEMBER STRLEN TYPE XLEN XRANGE XREVRANGE ZCARD
    ZCOUNT ZLEXCOUNT ZMSCORE ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK
    ZSCORE""")
_OTHER_READS = _names("""
    BF.EXISTS BITFIELD_RO DUMP EXPIRETIME GEORADIUSBYMEMBER_RO GEORADIUS_RO HPTTL HRANDFIELD HSCAN HTTL PEXPIRETIME PTTL
    SORT_RO SRANDMEMBER SSCAN TTL XPENDING ZRANDMEMBER ZSCAN""")
_WRITES = _names("""
    APPEND BF.ADD BITFIELD DECR DECRBY EXPIRE EXPIREAT GEOADD GETDEL GETEX GETSET HDEL HEXPIRE HGETDEL HGETEX HINCRBY
    HINCRBYFLOAT HMSET HPERSIST HPEXPIRE HSET HSETEX HSETNX INCR INCRBY INCRBYFLOAT JSON.DEL JSON.SET LINSERT LPOP LPUSH
    LPUSHX LREM LSET LTRIM MOVE PERSIST PEXPIRE PEXPIREAT PFADD PSETEX RESTORE RPOP RPUSH RPUSHX SADD SET SETBIT SETEX
    SETNX SETRANGE SPOP SREM XACK XADD XAUTOCLAIM XCLAIM XDEL XTRIM ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX
    ZREMRANGEBYRANK ZREMRANGEBYSCORE""")
ONE_KEY = CACHEABLE | _OTHER_READS | _WRITES
READS = (
    CACHEABLE
    | _OTHER_READS
    | _names("EVALSHA_RO EVAL_RO EXISTS FCALL_RO MGET PFCOUNT SDIFF SINTER SINTERCARD SUNION TOUCH XREAD")
    | _names("ZDIFF ZINTER ZINTERCARD ZUNION")
)
SCRIPTS = _names("EVAL EVALSHA EVALSHA_RO EVAL_RO FCALL FCALL_RO")
FLUSHES = _names("FLUSHALL FLUSHDB SWAPDB")

_PLACES = {
    name: place
    for names, place in (
        (ONE_KEY | _names("GEORADIUS GEORADIUSBYMEMBER SORT ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"), slice(1, 2)),
        (
            _names("BLMOVE BRPOPLPUSH COPY GEOSEARCHSTORE LMOVE RENAME RENAMENX RPOPLPUSH SMOVE ZRANGESTORE"),
            slice(1, 3),
        ),
        (_names("DEL EXISTS MGET PFCOUNT PFMERGE TOUCH UNLINK"), slice(1, None)),
        (_names("SDIFF SDIFFSTORE SINTER SINTERSTORE SUNION SUNIONSTORE"), slice(1, None)),
        (_names("BLPOP BRPOP BZPOPMAX BZPOPMIN"), slice(1, -1)),
        (_names("MSET MSETNX"), slice(1, None, 2)),
        (_names("BITOP"), slice(2, None)),
    )
    for name in names
}
# Where the number of keys stands, with the keys after it.
_COUNT_AT = {
    **dict.fromkeys(_names("LMPOP SINTERCARD ZDIFF ZINTER ZINTERCARD ZMPOP ZUNION"), 1),
    **dict.fromkeys(SCRIPTS | _names("BLMPOP BZMPOP ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"), 2),
}
KEYED = frozenset({*_PLACES, *_COUNT_AT, "XREAD", "XREADGROUP"})


def as_bytes(argument: Any) -> bytes:
    """As redis-py sends it."""
    if isinstance(argument, bytes | bytearray | memoryview):
        return bytes(argument)
    return str(argument).encode(errors="surrogateescape")


def keys_of(command: str, arguments: Sequence[Any]) -> list[Any]:
    """`arguments` starts with the command. One that is not listed here has no keys."""
    keys = list(arguments[_PLACES.get(command, slice(0))])
    at = _COUNT_AT.get(command, len(arguments))
    if at < len(arguments) and (count := as_bytes(arguments[at])).isdigit() and len(count) < 10:
        keys += arguments[at + 1 : at + 1 + int(count)]
    if command in ("XREAD", "XREADGROUP"):
        # A group or a consumer may be called "streams" too.
        for at in range(4 if command == "XREADGROUP" else 1, len(arguments)):
            if as_bytes(arguments[at]).upper() == b"STREAMS":
                return list(arguments[at + 1 : at + 1 + (len(arguments) - at - 1) // 2])
    return keys
