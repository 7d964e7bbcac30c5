"""Plant what the promises are about, and after the faults see what has become of it."""

import csv
import io
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator

import redis
import zstandard

from keywatch_client import ShardedHash
from soak import model
from soak.application import SECRET, Reader, Writer, elements_of, surviving_witnesses
from soak.fleet import Shop
from soak.model import MAY_DIE, NOTHING_LOST, SECOND_PERSON, Census, Violation
from soak.office import Office
from soak.stories import Story

NO_HARM, NO_FALSE_ALL_CLEAR, NAMES_AND_VALUES = 1, 5, 6
TITLES = {
    NO_HARM: "Looking does no harm",
    SECOND_PERSON: "Nothing changes without a second person",
    NOTHING_LOST: "No acknowledged write is lost",
    MAY_DIE: "Any process may die at any moment",
    NO_FALSE_ALL_CLEAR: "No false all-clear",
    NAMES_AND_VALUES: "Key names are bytes, and values stay secret",
}
SUFFIX = b".restored"
SMALL_KEYS, CANARIES = 20_000, [b"canary:%d" % number for number in range(60)]
# What a key's LFU counter is when it is made.
UNUSED = 5
# Enough of them that every shard has some.
LANDMARKS = [
    b"%s:%d" % (name, number)
    for name in (b"=cmd|'/c calc'!A1", b"<script>alert(1)</script>", b"\xff\xfe\x00\r\n\x1b[2J", b"\\x41 \"'")
    for number in range(4)
]


def plant(shop: Shop) -> None:
    """Big keys that every complete scan must see, and small ones that no scan may count as used."""
    for name in LANDMARKS:
        shop.primary(name).set(name, SECRET * 2000)
    for name in CANARIES:
        shop.primary(name).set(name, SECRET)


def of_the_servers(shop: Shop) -> Iterator[Violation]:
    """Call it before anything else reads the keys."""
    for node in shop.nodes:
        shop.read_acl_log(node)
    if shop.denied_to_scanner:
        yield Violation(NO_HARM, f"On {shop.name} the read-only account tried {sorted(shop.denied_to_scanner)}.")
    for node in shop.nodes:
        client = node.connect()
        if shop.shards > 1:
            client.execute_command("READONLY")
        if used := [name for name in client.scan_iter(b"canary:*", 5000) if client.object("FREQ", name) > UNUSED]:
            yield Violation(NO_HARM, f"On {shop.name}, {len(used)} keys that nobody reads count as used: {used[0]!r}.")
    if changed := [name for name in LANDMARKS if shop.primary(name).get(name) != SECRET * 2000]:
        yield Violation(NO_HARM, f"On {shop.name}, {changed[0]!r} was changed, and no request named it.")


def of_the_stories(shop: Shop, stories: list[Story], office: Office, dropped: Counter[str]) -> Iterator[Violation]:
    witnesses, found = surviving_witnesses(shop), list(shop.keys(b"*soak:*"))
    on_record = {name for (name,) in office.rows("SELECT tombstone FROM remediation_remediation")}
    for story in stories:
        own = [(client, name) for client, name in found if story.stem in name and not name.endswith(b":record")]
        expected = model.expect(story, witnesses)
        dropped[shop.name] += expected.dropped
        yield from model.judge(story, expected, _census(story, own))
        for _, name in own:
            if name.startswith(b"keywatch:tombstone:") and not any(name[-12:].decode() in each for each in on_record):
                yield Violation(MAY_DIE, f"{story} left the tombstone {name!r}, which is on no record.")


def of_the_traffic(shop: Shop, writer: Writer, key: bytes, dropped: Counter[str]) -> Iterator[Violation]:
    """Writes to a key that no request names."""
    witnesses, held = surviving_witnesses(shop), set(elements_of(shop.primary(key), key))
    kept = [write for write in writer.writes if write.witnesses and witnesses.issuperset(write.witnesses)]
    dropped[shop.name] += sum(write.acknowledged for write in writer.writes) - sum(each.acknowledged for each in kept)
    if lost := [write for write in kept if write.adds[0] not in held]:
        yield Violation(NOTHING_LOST, f"On {shop.name}, {len(lost)} writes outside every plan are lost.")


def of_the_records(office: Office) -> Iterator[Violation]:
    for promise, sentence, query in _QUERIES:
        for row in office.rows(query)[:5]:
            yield Violation(promise, sentence.format(*row))


def of_the_findings(shop: Shop, office: Office) -> Iterator[Violation]:
    query = f"instance={shop.instance}&kind=big_key&state=open"
    items = office.ask("viewer", f"findings?{query}")["items"]
    by_name = {b64decode(item["key_base64"]): item["id"] for item in items}
    if missing := [name for name in LANDMARKS if name not in by_name]:
        yield Violation(NAMES_AND_VALUES, f"On {shop.name} no open finding has the very name {missing[0]!r}.")
    landmarks = [by_name[name] for name in LANDMARKS if name in by_name]
    least = SMALL_KEYS + len(CANARIES) + len(LANDMARKS)
    for scan, keys, seen in office.rows(_COMPLETE_SCANS, landmarks, shop.instance):
        if seen < len(LANDMARKS) or keys < least:
            sentence = f"saw {seen} of {len(LANDMARKS)} planted big keys, and {keys:,} keys of {least:,} or more"
            yield Violation(NO_FALSE_ALL_CLEAR, f"Scan {scan} of {shop.name} is called complete, but {sentence}.")
    rows = list(csv.DictReader(io.StringIO(office.download(f"findings.csv?{query}").decode("utf-8-sig"), newline="")))
    if {b64decode(row["key_base64"].lstrip("'")) for row in rows} != by_name.keys():
        yield Violation(NAMES_AND_VALUES, f"The CSV of {shop.name} has other names than the API.")
    if any(row["key"].startswith(("=", "+", "-", "@")) or not row["key"].isprintable() for row in rows):
        yield Violation(NAMES_AND_VALUES, f"The CSV of {shop.name} has a name as a formula, or with a control byte.")
    for (scan,) in office.rows("SELECT max(id) FROM scans_scan WHERE complete AND instance_id = %s", shop.instance):
        if scan and b"<script>alert" in office.download(f"scans/{scan}/report.html"):
            yield Violation(NAMES_AND_VALUES, f"The report of scan {scan} has a name as a script.")


def resolved_landmarks(office: Office) -> Iterator[Violation]:
    """Call it all the while, since the next scan would open them again."""
    query = "SELECT instance_id, label FROM scans_finding WHERE kind = 'big_key' AND state != 'open' AND key = ANY(%s)"
    for instance, label in office.rows(query, LANDMARKS):
        yield Violation(NO_FALSE_ALL_CLEAR, f"{label} was resolved on instance {instance}, and is still there.")


def of_the_files(office: Office) -> Iterator[Violation]:
    site = office.site
    site.run("backup", str(dump := site.folder / "database"))
    tables = zstandard.ZstdDecompressor().stream_reader(dump.read_bytes()).read()
    for place, content in (("database", tables), ("log", site.log.read_bytes())):
        if SECRET in content:
            yield Violation(NAMES_AND_VALUES, f"Keywatch's {place} holds a value.")
    for file in site.folder.rglob("*.kwb"):
        if SECRET in (content := file.read_bytes()) or zstandard.FRAME_HEADER in content[:8]:
            yield Violation(NAMES_AND_VALUES, f"The backup {file.name} is not encrypted.")


def _census(story: Story, own: list[tuple[redis.Redis, bytes]]) -> Census:
    census = Census(Counter(), Counter())
    if story.plot.action == "reshard":
        # Whatever the layout has become, this is what the application reads.
        if story.plot.params.get("online"):
            fields = ShardedHash(Reader(story.shop), story.keys[0]).hgetall()
            census.live.update(name if value == SECRET else b"damaged-" + name for name, value in fields.items())
            return census
        in_use = [each for each in own if each[1] == story.keys[0]]
        in_use = in_use or [each for each in own if each[1].startswith(story.stem)]
        census.live.update(element for client, name in in_use for element in elements_of(client, name))
        return census
    for client, name in own:
        (census.live if name in story.keys else census.set_aside).update(elements_of(client, name))
    return census


_COMPLETE_SCANS = """
SELECT id, keys_scanned, (SELECT count(*) FROM scans_observation WHERE scan_id = scan.id AND finding_id = ANY(%s))
FROM scans_scan scan WHERE complete AND instance_id = %s
"""
_QUERIES = [
    (
        SECOND_PERSON,
        "Request {} ran with no approval by anyone but its requester.",
        """SELECT id FROM remediation_remediation request WHERE started_at IS NOT NULL AND NOT EXISTS (
           SELECT FROM remediation_approval WHERE remediation_id = request.id AND user_id != requested_by_id)""",
    ),
    (
        MAY_DIE,
        "The schedule of instance {} started {} scans in one minute.",
        """SELECT instance_id, count(*) FROM scans_scan WHERE requested_by_id IS NULL
           GROUP BY instance_id, date_trunc('minute', created_at) HAVING count(*) > 1""",
    ),
    (
        MAY_DIE,
        "Scan {} has not ended: {}",
        """SELECT id, state FROM scans_scan
           WHERE state IN ('pending', 'running') AND created_at < now() - interval '2 minutes'""",
    ),
    (
        MAY_DIE,
        "Revision {1} of request {0} was started {2} times.",
        """SELECT subject_id, details->>'revision', count(*) FROM keywatch_auditevent
           WHERE action = 'remediation.started' GROUP BY 1, 2 HAVING count(*) > 1""",
    ),
    (
        NO_FALSE_ALL_CLEAR,
        "Scan {} is incomplete, and does not say what it missed.",
        "SELECT id FROM scans_scan WHERE state = 'failed' AND gaps = '[]'",
    ),
]
