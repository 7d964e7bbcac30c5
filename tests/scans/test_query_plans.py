"""What is done for each instance, each minute or after each scan, must not read the whole fleet's findings."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from console.trends import keys
from scans.models import SlowCommand
from scans.monitoring import audit, outcomes, slow_commands
from tests.console.alerts.conftest import find, instances


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL plans by what the tables hold.")
@pytest.mark.parametrize("read", [outcomes.standings, audit._big_keys, slow_commands.by_key, keys.renew_forecasts])
def test_an_instances_findings_are_reached_through_the_instance(db, read):
    (instance,) = instances()
    find(instance, "cart:1")
    figures = {"times": 1, "microseconds": 9, "worst_microseconds": 9, "last_at": timezone.now()}
    SlowCommand.objects.create(instance=instance, command="GET", key=b"cart:1", key_digest="a", **figures)
    with CaptureQueriesContext(connection) as queries:
        read(instance)

    statements = [query["sql"] for query in queries if 'FROM "scans_finding"' in query["sql"]]
    assert statements
    for statement in statements:
        plan = connection.cursor().execute(f"EXPLAIN QUERY PLAN {statement}").fetchall()
        assert "instance_id=?" in plan[0][-1], statement
