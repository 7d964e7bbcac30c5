from datetime import timedelta

import pytest
from django.utils import timezone

from keywatch.jobs import chores
from keywatch.jobs.models import Chore

pytestmark = pytest.mark.django_db
POLL = "scans.monitoring.tasks.poll_fleet"


def test_a_second_tick_starts_nothing_twice():
    assert set(chores.claim_due()) == set(chores.known())
    assert POLL not in chores.claim_due()


@pytest.mark.parametrize("hours", [-24, 24])
def test_a_chore_runs_once_after_downtime_or_after_the_clock_was_set_back(hours):
    chores.claim_due()
    Chore.objects.filter(name=POLL).update(due_at=timezone.now() + timedelta(hours=hours))
    assert POLL not in chores.claim_due(running=[POLL])
    assert [POLL in chores.claim_due() for _ in range(2)] == [True, False]
