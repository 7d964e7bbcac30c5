"""Each remedy with its data, what an application writes to that data meanwhile, and what "finished" means.

Every key in a plan has the hash tag {t}, so that one slot's migration moves them all.
"""

import time
from collections import Counter

from lab.values import expiry_of, fill
from remediation.actions.enable_lazyfree import OPTIONS

KEY = "{t}:key"
LENGTH, KEEP = 1000, 200
LATER = int(time.time()) + 900_000


def elements_of(redis, key):
    kind = redis.type(key).decode()
    if kind == "stream":
        return [values[b"n"] for _, values in redis.xrange(key)]
    readers = {
        "hash": redis.hkeys,
        "set": redis.smembers,
        "string": lambda name: [redis.get(name)],
        "none": lambda _: [],
    }
    return (
        list(readers[kind](key)) if kind in readers else (redis.lrange if kind == "list" else redis.zrange)(key, 0, -1)
    )


def census(redis):
    """Every element in the plan's keys, their restored copies and any tombstone."""
    return Counter(element for key in redis.scan_iter("*{t}*", 1000) for element in elements_of(redis, key))


class Scenario:
    # Whether an application may write to the plan's keys during an undo without taking their names.
    writes_during_undo = True
    # Whether a restored copy may repeat elements that are still in the key.
    may_repeat = False
    # Adds an element to the plan's keys.
    write = None


class Delete(Scenario):
    writes_during_undo = False

    def __init__(self, action, kind):
        self.action, self.kind = action, kind

    def prepare(self, desk, redis):
        fill(redis, KEY, self.kind, 400_000 if self.kind == "string" else LENGTH)
        redis.expireat(KEY, LATER)
        if self.kind == "stream":
            redis.xgroup_create(KEY, "group", "0")
            redis.xreadgroup("group", "consumer", {KEY: ">"}, count=5)
        return desk.request(self.action, KEY)

    def write(self, redis, element):
        {
            "hash": lambda: redis.hset(KEY, element, 1),
            "list": lambda: redis.rpush(KEY, element),
            "set": lambda: redis.sadd(KEY, element),
            "zset": lambda: redis.zadd(KEY, {element: 10**6}),
            "stream": lambda: redis.xadd(KEY, {"n": element}),
        }[self.kind]()

    def is_finished(self, redis):
        return all(element.startswith(b"written") for element in census(redis))


class DeleteString(Delete):
    write = None


class Trim(Delete):
    def __init__(self, kind):
        super().__init__("trim", kind)
        self.writes_during_undo, self.may_repeat = True, kind == "stream"

    def prepare(self, desk, redis):
        fill(redis, KEY, self.kind, LENGTH)
        redis.expireat(KEY, LATER)
        return desk.request("trim", KEY, keep=KEEP, newest="tail")

    def is_finished(self, redis):
        elements = elements_of(redis, KEY)
        old = sum(not element.startswith(b"written") for element in elements)
        return old <= KEEP <= len(elements) and expiry_of(redis, KEY) == LATER


class DeletePattern(Scenario):
    writes_during_undo, may_repeat = False, True

    def prepare(self, desk, redis):
        for number in range(12):
            redis.set(f"{{t}}:string:{number}", f"value {number}", exat=LATER if number % 2 else None)
            redis.rpush(f"{{t}}:list:{number}", f"item {number}")
        fill(redis, KEY, "hash", 600)
        return desk.request("unlink", pattern="{t}:*")

    def write(self, redis, element):
        redis.rpush(f"{{t}}:list:{int(element.split()[1]) % 3}", element)

    def is_finished(self, redis):
        """Only the lists that the application keeps writing to may be left."""
        return set(redis.scan_iter("*{t}*")) <= {b"{t}:list:%d" % number for number in range(3)}


class Expire(Scenario):
    def prepare(self, desk, redis):
        for number in range(24):
            redis.rpush(f"{{t}}:{number}", f"item {number}")
            if number % 2:
                redis.expireat(f"{{t}}:{number}", LATER)
        return desk.request("expire", pattern="{t}:*", ttl=5000)

    def write(self, redis, element):
        redis.rpush("{t}:0", element)

    def is_finished(self, redis):
        return all(4000 < redis.ttl(key) <= 5500 for key in redis.scan_iter("{t}:*"))


class ExpireNamed(Expire):
    def prepare(self, desk, redis):
        redis.rpush("{t}:0", "item")
        redis.set("{t}:1", "value", exat=LATER)
        return desk.request("expire", "{t}:0", "{t}:1", ttl=5000)

    write = None


class Lazyfree(Scenario):
    def prepare(self, desk, redis):
        return desk.request("enable_lazyfree", persist=True)

    def is_finished(self, redis):
        return lazyfree(redis) == ["yes"] * 4


def lazyfree(redis):
    return [redis.config_get(option)[option] for option in OPTIONS]


SCENARIOS = {
    "unlink-hash": Delete("unlink", "hash"),
    "unlink-string": DeleteString("unlink", "string"),
    "unlink-stream": Delete("unlink", "stream"),
    "gradual-list": Delete("gradual_delete", "list"),
    "gradual-set": Delete("gradual_delete", "set"),
    "trim-list": Trim("list"),
    "trim-zset": Trim("zset"),
    "trim-stream": Trim("stream"),
    "pattern": DeletePattern(),
    "expire": Expire(),
    "expire-named": ExpireNamed(),
    "lazyfree": Lazyfree(),
}
