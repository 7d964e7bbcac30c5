"""A tombstone holds a value under a name that no application knows, so that it stands still."""

import secrets
from dataclasses import dataclass
from functools import cache
from itertools import count

from keywatch import keynames
from keywatch.servers.slots import SLOT_COUNT, hash_tag, slot_of
from remediation.steps import lua
from remediation.steps.criteria import Criteria
from remediation.steps.halts import Failure
from remediation.steps.link import Node
from remediation.steps.outcomes import Outcome
from remediation.steps.run import Run, State

PREFIX = b"keywatch:tombstone:"
LONGEST_TAG = 200
NO_EXPIRY = -1

_DETACH = lua.writing("""
if call('EXISTS', KEYS[2]) == 0 then
  if call('EXISTS', KEYS[1]) == 0 then return {GONE} end
  if not meets(KEYS[1], cjson.decode(ARGV[1])) then return {UNMATCHED} end
  call('RENAME', KEYS[1], KEYS[2])
end
return {DONE, expiry_of(KEYS[2])}
""")
_PERSIST = lua.writing("return call('PERSIST', KEYS[1])")
_UNLINK = lua.writing("return call('UNLINK', KEYS[1])")
# RENAME would free what is in the way, on the main thread, and a past expiry would free the value itself there.
_ATTACH = lua.writing("""
if call('EXISTS', KEYS[2]) == 0 then return GONE end
local expiry = tonumber(ARGV[1])
if expiry >= 0 and expiry <= now() + 1 then return TOO_LATE end
if call('RENAMENX', KEYS[2], KEYS[1]) == 0 then return NAME_TAKEN end
if expiry >= 0 then call('PEXPIREAT', KEYS[1], ARGV[1]) end
return RESTORED
""")


@dataclass
class Key:
    """The key in hand. `state` is the part of the run's state that is about it."""

    name: bytes
    page: int
    index: int
    criteria: Criteria
    state: State

    def __str__(self) -> str:
        return keynames.show(self.name, 80)

    @property
    def tombstone(self) -> bytes:
        return keynames.parse(self.state["tombstone"])


def reserve(run: Run, key: Key) -> None:
    """The name is on record before anything can exist under it."""
    if "tombstone" not in key.state:
        unique = f"{run.scope.request}:{secrets.token_hex(6)}".encode()
        key.state["tombstone"] = keynames.show(b"%s{%s}:%s" % (PREFIX, _tag_beside(key.name), unique))
        run.save()


def request_of(name: bytes) -> int | None:
    """The request that made a tombstone."""
    number = name.rpartition(b"}:")[2].partition(b":")[0]
    return int(number) if name.startswith(PREFIX) and number.isdigit() and len(number) < 18 else None


def detach(run: Run, node: Node, key: Key) -> Outcome:
    """Check the key and rename it in one script. Later writes make a new key, which is left alone."""
    reserve(run, key)
    if "expiry" in key.state and not exists(node, key.tombstone):
        del key.state["expiry"]
        run.save()
    outcome, *expiry = run.write(node, _DETACH, [key.name, key.tombstone], key.criteria.argument)
    if outcome == Outcome.DONE and expiry != [NO_EXPIRY]:
        # The TTL is on record before it is taken off, or a lost reply would lose it.
        key.state["expiry"] = expiry[0]
        run.save()
        run.write(node, _PERSIST, [key.tombstone])
    return Outcome(outcome)


def attach(run: Run, node: Node, key: Key, expiry: int) -> Outcome:
    """Give the tombstone the key's name, if that is free."""
    return Outcome(run.write(node, _ATTACH, [key.name, key.tombstone], expiry))


def put_back(run: Run, node: Node, key: Key) -> str:
    outcome = attach(run, node, key, key.state.get("expiry", NO_EXPIRY))
    if outcome == Outcome.NAME_TAKEN:
        raise Failure(f"{key} was written again meanwhile, so its old value is kept whole in {key.state['tombstone']}.")
    if outcome == Outcome.TOO_LATE:
        unlink(run, node, key)
        return f"The TTL of {key} ran out meanwhile, so it is gone."
    return f"{key} was put back whole." if outcome == Outcome.RESTORED else ""


def unlink(run: Run, node: Node, key: Key) -> None:
    run.write(node, _UNLINK, [key.tombstone])


def exists(node: Node, name: bytes) -> bool:
    return bool(node.read(["TYPE", name]) != [b"none"])


def _tag_beside(name: bytes) -> bytes:
    tag = hash_tag(name) or name
    return tag if 0 < len(tag) <= LONGEST_TAG and b"}" not in tag else _tags_by_slot()[slot_of(name)]


@cache
def _tags_by_slot() -> dict[int, bytes]:
    tags: dict[int, bytes] = {}
    for number in count():
        tags.setdefault(slot_of(b"%d" % number), b"%d" % number)
        if len(tags) == SLOT_COUNT:
            break
    return tags
