"""Bugs for the soak to catch. `python -m soak.planted BUG worker` is a worker that has one."""

import os
import sys
from collections.abc import Callable
from typing import Any

import django

from keywatch.cli import main


def delete_in_place() -> None:
    """Freeing a tombstone also deletes the key's name, and with it what was written during the backup."""
    from remediation.steps import lua, tombstones

    # `unlink` is a default argument elsewhere, so its script changes and the function stays.
    write = tombstones.Run.write
    both = lua.writing("return call('UNLINK', KEYS[1], KEYS[2])")

    def careless(run: Any, node: Any, source: bytes, keys: Any, *arguments: Any, **options: Any) -> Any:
        if source is tombstones._UNLINK and "key" in run.state and not run.state.get("undo"):
            source, keys = both, [*keys, run.current_page.names[run.state["key"]["index"]]]
        return write(run, node, source, keys, *arguments, **options)

    tombstones.Run.write = careless  # type: ignore[method-assign]


def trust_the_queue() -> None:
    """A worker runs whatever has a job, approved or not."""
    from remediation import authority, runner
    from remediation.models import Remediation, State

    attempt = runner.RUNNING.run

    def trusting(lease: Any) -> float | None:
        waiting = Remediation.objects.filter(pk=lease.job.subject_id, state=State.PENDING, planned_at__isnull=False)
        waiting.update(state=State.APPROVED)
        return attempt(lease)

    authority.missing_approvals = lambda request: 0
    authority.lapse = lambda request: ""
    object.__setattr__(runner.RUNNING, "run", trusting)


def forget_a_shard() -> None:
    """A cluster's report leaves its last shard out, and does not say so."""
    from scans import jobs

    combine = jobs.combine

    def forgetful(states: Any, *arguments: Any) -> Any:
        every = list(states)
        return combine(iter(every[:-1] or every), *arguments)

    jobs.combine = forgetful


BUGS: dict[str, Callable[[], None]] = {
    bug.__name__.replace("_", "-"): bug for bug in (delete_in_place, trust_the_queue, forget_a_shard)
}

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "keywatch.settings"
    django.setup()
    BUGS[sys.argv.pop(1)]()
    main()
