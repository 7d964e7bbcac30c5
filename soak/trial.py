"""One run: set the stage, let everything happen at once, let it calm down, and judge."""

import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path

from lab.deployment import Deployment
from lab.keyspaces import load, small_keys
from lab.postgres import Postgres
from lab.processes import wait_for
from lab.servers import Server
from lab.site import KEYWATCH
from soak import chaos, fleet, promises, stories
from soak.application import Writer
from soak.model import MAY_DIE, Violation
from soak.office import Office
from soak.stories import Story, Telling

LEASE_SECONDS = 4
STORIES_AT_ONCE = 6
TRAFFIC_KEY = b"orders:log"


class Trial:
    def __init__(self, stack: ExitStack, seed: int, bug: str | None) -> None:
        self.seed, self.stories, self._numbers = seed, list[Story](), count(1)
        self.violations, self.dropped = dict[Violation, None](), Counter[str]()
        self._stopping, self._began = threading.Event(), time.monotonic()
        self.shops = fleet.start(stack)
        self.traffic = {shop: Writer(shop) for shop in self.shops}
        database, broker = stack.enter_context(Postgres()), stack.enter_context(Server())
        variables = {"KEYWATCH_LEASE_SECONDS": str(LEASE_SECONDS), "PYTHONPATH": str(Path(__file__).parents[1])}
        site = self.site = stack.enter_context(Deployment(database.url, broker.url, **variables))
        command = (sys.executable, "-m", "soak.planted", bug) if bug else KEYWATCH
        self._victims: dict[str, list[chaos.Victim]] = {
            "worker": [site.add("worker", command=command) for _ in range(2)],
            "beat": [site.add("beat") for _ in range(2)],
            "web server": [site.web],
            "broker": [broker],
            "database": [database],
        }
        self.office = Office(site)
        self.chaos = chaos.Chaos(self.office, self._stopping, self.say)
        for shop in self.shops:
            self._register(shop)
        chaos.wait_until_whole(self.shops)
        site.wait_for_health()

    def say(self, sentence: str) -> None:
        print(f"{time.monotonic() - self._began:5.0f} s  {sentence}", flush=True)

    def run(self, seconds: float) -> None:
        self._began = time.monotonic()
        activities: list[Callable[[], None]] = [
            partial(self.chaos.among_keywatch, self._victims, self._chance("keywatch")),
            partial(self.chaos.among_the_fleet, self.shops, self._chance("fleet")),
            *[self._tell_stories] * STORIES_AT_ONCE,
            *(partial(self._keep_writing, shop) for shop in self.shops),
            self._keep_scanning,
        ]
        with ThreadPoolExecutor(len(activities)) as threads:
            running = [threads.submit(activity) for activity in activities]
            for each in running:
                each.add_done_callback(lambda _: self._stopping.set())
            try:
                self._stopping.wait(seconds)
            finally:
                self._stopping.set()
            self.say("No more faults. Waiting for the open requests.")
        for each in running:
            each.result()

    def judge(self) -> None:
        chaos.wait_until_whole(self.shops)
        self._calm_down()
        self.say("Restoring every backup under another name.")
        self._restore_backups()
        self.say("Checking the promises.")
        office, found = self.office, list[Violation]()
        for shop in self.shops:
            own = [story for story in self.stories if story.shop is shop]
            shop.refresh()
            found += promises.of_the_servers(shop)
            found += promises.of_the_stories(shop, own, office, self.dropped)
            found += promises.of_the_traffic(shop, self.traffic[shop], TRAFFIC_KEY, self.dropped)
            found += promises.of_the_findings(shop, office)
        found += [*promises.of_the_records(office), *promises.of_the_files(office)]
        self.violations |= dict.fromkeys(found)

    def _register(self, shop: fleet.Shop) -> None:
        load(shop.group, small_keys(promises.SMALL_KEYS))
        promises.plant(shop)
        fields = {"name": shop.name, "url": shop.url, "schedule": "* * * * *", "allow_remediation": True}
        login = {"remediation_username": "remedies", "remediation_password": fleet.PASSWORD}
        shop.instance = self.office.ask("requester", "instances", fields | login)["id"]

    def _chance(self, purpose: object) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")

    def _tell_stories(self) -> None:
        while not self._stopping.wait(0.3):
            chance = self._chance(number := next(self._numbers))
            self.stories.append(story := stories.invent(number, self.shops, chance))
            Telling(story, self.office, chance).tell()

    def _keep_writing(self, shop: fleet.Shop) -> None:
        while not self._stopping.wait(0.02):
            self.traffic[shop].add(TRAFFIC_KEY, "list")

    def _keep_scanning(self) -> None:
        """Besides the schedule, which starts only one scan a minute."""
        chance = self._chance("scans")
        while not self._stopping.wait(3):
            self.office.tries("requester", "scans", {"instance": chance.choice(self.shops).instance})
            self.violations |= dict.fromkeys(promises.resolved_landmarks(self.office))

    def _calm_down(self) -> None:
        """With everything back, Keywatch must find its own way to health, and scan every instance in full."""
        ((since,),) = self.office.rows("SELECT now()")

        def has_been_scanned() -> bool:
            query = "SELECT DISTINCT instance_id FROM scans_scan WHERE complete AND created_at > %s"
            done = {instance for (instance,) in self.office.rows(query, since)}
            for shop in self.shops:
                if shop.instance not in done:
                    self.office.tries("requester", "scans", {"instance": shop.instance})
            return len(done) == len(self.shops)

        try:
            self.site.wait_for_health('"ok": true')
            wait_for(has_been_scanned, 90, "a complete scan of every instance", 2)
        except TimeoutError as error:
            self.violations[Violation(MAY_DIE, f"It did not recover. {error}")] = None

    def _restore_backups(self) -> None:
        """So that what was deleted can be counted. Each story's outcome stays as it was before this."""
        filed = [story for story in self.stories if story.request]
        for story in filed:
            story.outcome = self.office.ask("viewer", story.path)
        deleted = [each for each in filed if each.outcome["can_undo"] and each.plot.action not in ("expire", "reshard")]
        for story in deleted:
            self.office.tries("approver", f"{story.path}/undo", {"suffix": promises.SUFFIX.decode()})
        running = "SELECT id FROM remediation_remediation WHERE state = 'running' AND id = ANY(%s)"
        with suppress(TimeoutError):
            wait_for(lambda: not self.office.rows(running, [each.request for each in deleted]), 300, every=0.5)
