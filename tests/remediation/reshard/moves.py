"""Keys to reshard, and ways to look at them without the library."""

from keywatch_client import ShardedHash, ShardedSet, ShardedSortedSet, shard_key
from keywatch_client.sharding.layout import CONTROL_PREFIX
from lab.values import value_of
from remediation import workflow

KEY = "product:views"
KINDS = {"hash": ShardedHash, "set": ShardedSet, "zset": ShardedSortedSet}


def elements(redis, key):
    """Each field with its value and expiry, each member with its score, or each member with None."""
    kind, value = value_of(redis, key) or ("hash", {})
    if kind == "zset":
        return {member: float(score) for member, score in value}
    return dict.fromkeys(value) if kind == "set" else value


def gathered(redis, shards, key=KEY, **routing):
    """All that the shards hold. Each element must be in the shard that `shard_key` names."""
    found = {}
    for name in {shard_key(key, number, shards, **routing) for number in range(50 * shards)}:
        own = elements(redis, name)
        assert all(shard_key(key, field, shards, **routing) == name for field in own)
        found.update(own)
    return found


def data_keys(redis):
    """Every key but the routing records, so frozen data, copies and tombstones show."""
    names = set(redis.scan_iter(count=1000))
    return {name.decode() for name in names if not (name.startswith(CONTROL_PREFIX) and name.endswith(b":record"))}


def names(shards, prefix=f"{KEY}:"):
    return {f"{prefix}{number}" for number in range(shards)}


def cut_over(desk, request):
    workflow.cut_over(desk.cast.approver, request)
    return desk.work_until_idle(request)


def resync(desk, request):
    workflow.resync(desk.cast.requester, request)
    return desk.work_until_idle(request)


def cancel(desk, request):
    workflow.cancel(desk.cast.requester, request)
    return desk.work_until_idle(request)


def reshard(desk, shards, key=KEY, *, online=True, **params):
    request = desk.work_until_idle(desk.fix("reshard", key, shards=shards, online=online, **params))
    if request.state == "awaiting_cutover":
        cut_over(desk, request)
    assert request.state == "succeeded", request.status
    return request


def halted(desk, monkeypatch, shards, status="Moving", **params):
    """An online move that is paused where it first reports that status."""
    request = desk.request("reshard", KEY, shards=shards, online=True, **params)
    desk.when(monkeypatch, status, lambda: workflow.pause(desk.cast.requester, request))
    assert desk.approve(request).state == "paused", request.status
    return request


def resume(desk, request):
    workflow.resume(desk.cast.requester, request)
    return desk.work_until_idle(request)
