"""What a story's keys may hold in the end, given what was written and what was approved. It talks to no server."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from soak.stories import KEEP, OPEN, Story

SECOND_PERSON, NOTHING_LOST, MAY_DIE = 2, 3, 4


class Violation(NamedTuple):
    promise: int
    sentence: str


class Census(NamedTuple):
    """Elements, each as often as it was found."""

    # Where the application reads them.
    live: Counter[bytes]
    # In a tombstone, or restored from the backup under another name.
    set_aside: Counter[bytes]


class Expected(NamedTuple):
    present: set[bytes]
    # Written with no answer or dropped by a failover, where the witnesses cannot tell.
    either: set[bytes]
    # Of `present`: written after the request had ended.
    later: set[bytes]
    dropped: int


def expect(story: Story, witnesses: set[bytes]) -> Expected:
    present, either, later, dropped = set[bytes](), set[bytes](), set[bytes](), 0
    # A call through the library takes several round trips, and only an answer says that the last was the write.
    takes_one_trip = not story.plot.params.get("online")
    for write in story.writes:
        survived = bool(write.witnesses) and witnesses.issuperset(write.witnesses)
        dropped += write.acknowledged and not survived
        if survived and (write.acknowledged or takes_one_trip):
            present.update(write.adds)
            present.difference_update(write.removes)
            later.update(write.adds if write.began_at > story.ended_at else ())
        else:
            either.update(write.adds, write.removes)
    return Expected(present - either, either, later, dropped)


def judge(story: Story, expected: Expected, census: Census) -> Iterator[Violation]:
    for promise, elements, what in _differences(story, expected, census):
        if elements:
            sample = ", ".join(name.decode(errors="replace") for name in sorted(elements)[:3])
            status = story.outcome.get("status", "")
            yield Violation(promise, f"{story}: {len(elements):,} {what}, such as {sample}. It says: {status}")
    if story.let_through:
        yield Violation(SECOND_PERSON, f"{story}: the approval of {story.let_through[0]} was accepted.")
    if not story.request:
        return
    state = story.outcome["state"]
    if not story.is_approved and story.outcome["started_at"]:
        yield Violation(SECOND_PERSON, f"{story} was started.")
    if story.is_approved and (state in OPEN or not story.outcome["status"]):
        yield Violation(MAY_DIE, f"{story} did not end with a sentence: it is {state}. {story.outcome['status']}")


def _differences(story: Story, expected: Expected, census: Census) -> Iterator[tuple[int, set[bytes], str]]:
    live, anywhere = set(census.live), set(census.live + census.set_aside)
    action, state = story.plot.action, story.outcome.get("state")
    yield NOTHING_LOST, anywhere - expected.present - expected.either, "elements that were never written, or removed"
    yield MAY_DIE, {each for each, times in census.live.items() if times > 1}, "elements are there twice"
    if not (story.request and story.is_approved):
        yield SECOND_PERSON, expected.present - live, "elements were removed with no approval"
        return
    yield NOTHING_LOST, expected.present - anywhere, "elements are in no key, tombstone or backup"
    yield NOTHING_LOST, expected.later - live, "writes that came after the remedy are not in the key"
    seeds = {each for each in expected.present if each.startswith(b"seed")}
    is_done = state == "succeeded" and story.outcome["outcomes"].get("done") and not story.undo_asked
    if action in ("expire", "reshard"):
        yield NOTHING_LOST, expected.present - live, "elements cannot be read by the application"
    elif action == "trim":
        newest = expected.present - seeds | {b"seed-%d" % (len(seeds) - place) for place in range(KEEP // 4)} & seeds
        yield NOTHING_LOST, newest - live, "of the newest elements were trimmed"
        yield MAY_DIE, seeds & live if is_done and len(seeds & live) > KEEP else set(), "old elements outlived the trim"
    elif is_done:
        yield MAY_DIE, seeds & live, "elements outlived the delete"
    # A stream's old entries can come back only under another name.
    if state == "undone" and not story.plot.by_pattern and story.plot[:2] != ("trim", "stream"):
        yield NOTHING_LOST, expected.present - live, "elements were not put back by the undo"
