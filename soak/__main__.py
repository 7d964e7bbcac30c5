import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack

import soak
from lab.servers import Missing
from soak.planted import BUGS
from soak.promises import TITLES
from soak.trial import Trial

MOST_SHOWN = 10


def report(trial: Trial) -> None:
    faults, mid = trial.chaos.faults, trial.chaos.in_mid_remedy
    print(f"\nFaults survived: {faults.total()}, of which {mid.total()} began while a remedy was writing")
    for what in sorted({what for what, _ in faults}):
        print(f"  {what}: killed {faults[what, 'killed']}, frozen {faults[what, 'frozen']}")
    print(f"  failovers that followed: {sum(shop.failovers for shop in trial.shops)}")

    filed = [story for story in trial.stories if story.request]
    print(f"\nRequests: {len(filed)}")
    for name in sorted({story.plot.name for story in filed}):
        states = Counter(story.outcome["state"] for story in filed if story.plot.name == name)
        print(f"  {name}: {', '.join(f'{count} {state}' for state, count in states.most_common())}")
    for story in [story for story in filed if story.outcome["state"] == "failed"][:MOST_SHOWN]:
        print(f"  {story} failed: {story.outcome['status']}")
    query = "SELECT count(*), count(*) FILTER (WHERE complete), count(*) - count(requested_by_id) FROM scans_scan"
    print("Scans: {}, of which {} complete and {} scheduled".format(*trial.office.rows(query)[0]))
    writers = [*trial.stories, *trial.traffic.values()]
    print(f"Acknowledged writes: {sum(write.acknowledged for each in writers for write in each.writes):,}")
    print(f"Of those, dropped by Redis's own failover, which is no violation: {trial.dropped.total():,}")

    print(f"\nViolations: {len(trial.violations)}")
    for promise, title in TITLES.items():
        sentences = [violation.sentence for violation in trial.violations if violation.promise == promise]
        print(f"  {promise}. {title}: {len(sentences)}")
        for sentence in sentences[:MOST_SHOWN]:
            print(f"       {sentence}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m soak", description=soak.__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of faults (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plant", choices=BUGS, help="give the workers this bug, which must show as a violation")
    given = parser.parse_args()
    print(f"Soaking for {given.seconds:.0f} s with the seed {given.seed}. Starting the fleet.", flush=True)
    # So that being stopped also stops all that was started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            trial = Trial(stack, given.seed, given.plant)
        except Missing as missing:
            parser.exit(2, f"{missing}. With micromamba or conda on PATH, `make programs` installs it.\n")
        try:
            trial.run(given.seconds)
            trial.judge()
            report(trial)
        finally:
            print(f"\nKeywatch's log: {shutil.copy(trial.site.log, tempfile.mkdtemp(prefix='keywatch-soak-'))}")
    return int(bool(trial.violations))


sys.exit(main())
