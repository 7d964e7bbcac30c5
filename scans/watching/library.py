"""How much of a key's traffic goes through keywatch_client, which is all that a cooling remedy can reach."""

from dataclasses import dataclass

from keywatch import keynames, units
from keywatch_client.commands import READS
from scans.hot.merging import HotKey
from scans.models import Finding, Instance
from scans.watching import reported


@dataclass
class Reach:
    """Rates are per second."""

    processes: int
    reads: float
    writes: float
    # Reads that those processes keep from the key already.
    absorbed: float
    # As last found hot.
    key: HotKey | None

    @property
    def share(self) -> float | None:
        """None unless the server itself has counted the key's calls."""
        if not (self.key and self.key.seen_by_server):
            return None
        # Both figures are from the same watch, if the library was in use by then.
        through = self.key.through_library or self.reads + self.writes
        return min(through / self.key.seen_by_server, 1)

    @property
    def sentence(self) -> str:
        if not self.processes:
            return "None of its traffic goes through keywatch_client, as far as applications have reported."
        calls = f"{self.reads + self.writes + self.absorbed:,.0f} calls a second"
        source = f"{calls} from {units.count(self.processes, 'process', 'processes')}"
        if self.share is None:
            return f"{source} go through keywatch_client. How many bypass it is unknown."
        return f"About {self.share:.0%} of its traffic goes through keywatch_client: {source}."


def hot_finding(instance: Instance, db: int, name: bytes) -> Finding | None:
    return instance.findings.filter(kind=Finding.Kind.HOT_KEY, db=db, key_digest=keynames.digest(name)).first()


def reach(instance: Instance, db: int, name: bytes) -> Reach:
    counts = [each for each in reported.of_key(instance, db, name) if each.follows_rules]
    rates = [(command in READS, calls / each.seconds) for each in counts for command, calls in each.commands.items()]
    finding = hot_finding(instance, db, name)
    return Reach(
        len(counts),
        sum(rate for is_read, rate in rates if is_read),
        sum(rate for is_read, rate in rates if not is_read),
        sum(each.absorbed / each.seconds for each in counts),
        HotKey.from_json(finding.details) if finding else None,
    )
