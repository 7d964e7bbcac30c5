"""Kill and freeze what the soak itself has started. Keywatch's side and the fleet's have one fault each at a time."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from lab.processes import wait_for
from soak.fleet import Shop
from soak.office import Office

LONGEST_AMBUSH_SECONDS = 4
# A remedy raises its fence before its first write. The time that it has worked grows with each save.
_FENCED = (
    "SELECT instance_id, worked_seconds FROM remediation_remediation WHERE state = 'running' AND fence_seconds > 0"
)


class Victim(Protocol):
    def start(self) -> None: ...
    def kill(self) -> None: ...
    def freeze(self) -> None: ...
    def thaw(self) -> None: ...


class Chaos:
    def __init__(self, office: Office, stopping: threading.Event, say: Callable[[str], None]) -> None:
        self._office, self._stopping, self._say = office, stopping, say
        self.faults, self.in_mid_remedy = Counter[tuple[str, str]](), Counter[tuple[str, str]]()

    def among_keywatch(self, victims: dict[str, list[Victim]], chance: random.Random) -> None:
        """Every kind of fault comes once before any comes again, except that workers get more than their share."""
        deck: list[tuple[str, str]] = []
        while not self._stopping.wait(chance.uniform(2, 7)):
            deck = deck or _shuffled([*victims, "worker", "worker"], chance)
            what, how = deck.pop()
            victim, seconds = chance.choice(victims[what]), chance.uniform(1, 7)
            self._strike(what, how, victim, seconds, bool(self._ambush()))

    def among_the_fleet(self, shops: list[Shop], chance: random.Random) -> None:
        deck, last = list[tuple[str, str]](), None
        while not self._stopping.wait(chance.uniform(2, 7)):
            deck = deck or _shuffled(["primary", "primary", "any node"], chance)
            (what, how), shop, place, seconds = deck.pop(), chance.choice(shops), chance.random(), chance.uniform(1, 7)
            at_work = self._ambush()
            shop = next((each for each in shops if each.instance in at_work and each is not last), shop)
            last = shop
            # Two faults at once could leave a stale replica in charge, which loses what Redis had long confirmed.
            if not shop.is_whole():
                continue
            candidates = shop.primaries() if what == "primary" else shop.group.servers
            node = candidates[int(place * len(candidates))]
            role = "primary" if node in shop.primaries() else "replica" if node in shop.nodes else "Sentinel"
            if how == "killed":
                shop.read_acl_log(node)
            self._strike(f"Redis {role}", how, node, seconds, shop.instance in at_work, f" of {shop.name}")

    def _ambush(self) -> list[int]:
        """Wait a little for a remedy to be writing. Returns the instances where one is."""
        deadline = time.monotonic() + LONGEST_AMBUSH_SECONDS
        standing_still = set(self._office.rows(_FENCED))
        while not (found := set(self._office.rows(_FENCED)) - standing_still) and time.monotonic() < deadline:
            time.sleep(0.04)
        return [instance for instance, _ in found]

    def _strike(
        self, what: str, how: str, victim: Victim, seconds: float, is_mid_remedy: bool, where: str = ""
    ) -> None:
        harm, cure = (victim.kill, victim.start) if how == "killed" else (victim.freeze, victim.thaw)
        harm()
        self._say(f"{what}{where} {how} for {seconds:.0f} s{', in mid-remedy' * is_mid_remedy}")
        self._stopping.wait(seconds)
        cure()
        self.faults[what, how] += 1
        self.in_mid_remedy[what, how] += is_mid_remedy


def wait_until_whole(shops: list[Shop]) -> None:
    for shop in shops:
        wait_for(partial(Shop.is_whole, shop), 90, f"{shop.name} to be whole again", 0.3)


def _shuffled(victims: list[str], chance: random.Random) -> list[tuple[str, str]]:
    deck = [(what, how) for what in victims for how in ("killed", "frozen")]
    chance.shuffle(deck)
    return deck
