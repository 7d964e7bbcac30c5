"""Move the old end of a list or sorted set into a tombstone, and back.

A trim cannot back up first and remove later, because indexes and scores move in between. So one script checks the
criterion and moves a batch, and every element is always in exactly one of the two keys.
"""

from dataclasses import dataclass

from remediation.steps import backup, lua, tombstones
from remediation.steps.halts import Failure
from remediation.steps.link import Node
from remediation.steps.outcomes import Outcome
from remediation.steps.records import Vanished
from remediation.steps.restore import length_of
from remediation.steps.run import Batch, Run
from remediation.steps.tombstones import NO_EXPIRY, Key

MOST_PER_MOVE = lua.MOST_ARGUMENTS // 2
# Of the time that a trim takes.
MOVING_SHARE = 0.8
WRONG_TYPE, EVICTED = -1, -2

# The first write removes nothing. It proves that the account may remove, and once a script has written, a full
# server lets it go on, which is fair here: a move takes no more memory than it frees.
_MOVE = lua.writing("""
local from, to, kind, from_head = KEYS[1], KEYS[2], ARGV[1], ARGV[2] == '1'
local count, keep, score, bytes = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5], 0
if type_of(from) ~= kind then return {0, 0, length_of(to)} end
if type_of(to) ~= kind and type_of(to) ~= 'none' then return {-1, 0, 0} end
if length_of(to) < tonumber(ARGV[6]) then return {-2, 0, 0} end
count = math.min(count, length_of(from) - keep)
if score ~= '' then count = math.min(count, call('ZCOUNT', from, '-inf', score)) end
if count <= 0 then return {0, 0, length_of(to)} end
local items
if kind == 'zset' then
  call('ZREMRANGEBYRANK', from, 1, 0)
  items = call('ZRANGE', from, 0, count - 1, 'WITHSCORES')
  for i = 1, #items, 2 do items[i], items[i + 1] = items[i + 1], items[i] end
  if ARGV[7] == '1' then call('ZADD', to, 'NX', unpack(items)) else call('ZADD', to, unpack(items)) end
  call('ZREMRANGEBYRANK', from, 0, count - 1)
elseif from_head then
  call('LTRIM', from, 0, -1)
  items = call('LRANGE', from, 0, count - 1)
  call('RPUSH', to, unpack(items))
  call('LTRIM', from, count, -1)
else
  call('LTRIM', from, 0, -1)
  items = call('LRANGE', from, -count, -1)
  for i = 1, math.floor(count / 2) do items[i], items[count + 1 - i] = items[count + 1 - i], items[i] end
  call('LPUSH', to, unpack(items))
  call('LTRIM', from, 0, -count - 1)
end
for i = 1, #items do bytes = bytes + #items[i] end
return {count, bytes, length_of(to)}
""")
_EXPIRY = lua.writing("return expiry_of(KEYS[1])")


@dataclass(frozen=True)
class Cut:
    """Which elements go: all but `keep`, or those with a score up to `score`."""

    keep: int
    score: str
    old_end_is_head: bool

    def detach(self, run: Run, node: Node, key: Key) -> Outcome:
        state = key.state
        if "tombstone" not in state:
            # A sorted set may lose every member, and its TTL with them.
            state["expiry"] = max(run.write(node, _EXPIRY, [key.name]), NO_EXPIRY)
        tombstones.reserve(run, key)
        moved = length_of(node, key.tombstone)
        if state.get("moved_on") == node.run_id and moved < state["moved"]:
            return Outcome.EVICTED
        # A writer that outruns the trim must not keep it going for ever, or make it take more than was shown.
        most = key.criteria.max_length - self.keep
        batch = Batch(run.pace, MOST_PER_MOVE, _bytes_per_element(node, key.name))
        while (count := min(batch.count, most - moved)) > 0:
            run.wait_turn(node)
            arguments = key.criteria.type, int(self.old_end_is_head), count, self.keep, self.score, moved, 0
            taken, byte_count, moved = run.write(node, _MOVE, [key.name, key.tombstone], *arguments)
            if taken == EVICTED:
                return Outcome.EVICTED
            batch.record(count, run.seconds)
            batch.weigh(taken, byte_count)
            state.update(moved=moved, moved_on=node.run_id)
            run.progress(key.index + MOVING_SHARE * moved / most, f"Moving the old elements of {key} aside.")
            if taken < count:
                break
        return Outcome.DONE if moved else Outcome.NOT_NEEDED

    def merge(self, run: Run, node: Node, key: Key, kind: str, expiry: int) -> Outcome:
        """Return a tombstone's elements to the old end of the key. A member that is there again keeps its new score."""
        if (outcome := tombstones.attach(run, node, key, expiry)) in (Outcome.RESTORED, Outcome.GONE):
            return Outcome.RESTORED
        if outcome == Outcome.TOO_LATE and not tombstones.exists(node, key.name):
            return outcome
        left = total = length_of(node, key.tombstone)
        batch = Batch(run.pace, MOST_PER_MOVE, _bytes_per_element(node, key.tombstone))
        while left > 0:
            run.wait_turn(node)
            arguments = kind, int(not self.old_end_is_head), batch.count, 0, "", 0, 1
            taken, byte_count, _ = run.write(node, _MOVE, [key.tombstone, key.name], *arguments)
            if taken == WRONG_TYPE:
                return Outcome.NAME_TAKEN
            if not taken:
                raise Failure(f"{node.address} evicted {left:,} elements before they were back in {key}.")
            batch.record(taken, run.seconds)
            batch.weigh(taken, byte_count)
            left -= taken
            run.progress(key.index + 1 - left / total, f"Returning the old elements to {key}.")
        return Outcome.RESTORED

    def put_back(self, run: Run, node: Node, key: Key) -> str:
        outcome = self.merge(run, node, key, key.criteria.type, key.state["expiry"])
        if outcome == Outcome.NAME_TAKEN:
            raise Failure(f"{key} is of another type now, so its old elements are kept in {key.state['tombstone']}.")
        tombstones.unlink(run, node, key)
        return f"{key} has all its elements." if outcome == Outcome.RESTORED else f"The TTL of {key} ran out meanwhile."


def _bytes_per_element(node: Node, name: bytes) -> float:
    try:
        found = backup.size_up(node, name)
    except Vanished:
        return 1
    return float(found["bytes"] / max(found["length"], 1))
