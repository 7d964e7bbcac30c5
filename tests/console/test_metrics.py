import json
import re
import subprocess
import urllib.request
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from console.alerts.models import Destination
from console.models import Outlook
from keywatch.access.tokens import issue_token
from keywatch.jobs.models import Job, Presence
from keywatch.jobs.presence import BEAT
from lab import programs
from lab.processes import free_port, wait_for
from lab.servers import Missing
from remediation.models import Remediation, Stop
from scans.models import Instance
from tests.console.alerts.conftest import instances

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus-rules.yml"


@pytest.fixture
def scrape(client):
    def get(user):
        text = client.get("/metrics", headers={"Authorization": f"Bearer {issue_token(user, 'test')}"}).content.decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return {(each.name.removeprefix("keywatch_"), *each.labels.values()): each.value for each in samples}

    return get


def make_trouble(cast):
    now = timezone.now()
    troubled, calm, cache = instances(3, checked_at=now)
    Instance.objects.filter(pk=troubled.pk).update(problem="Refused.")
    bad = {"serious_findings": 2, "scan_failed": True, "scan_overdue": True, "bytes": 5, "scanned_at": now}
    full = {"used_bytes": 95, "max_bytes": 100, "full_at": now + timedelta(days=2)}
    Outlook.objects.create(instance=troubled, **bad, **full)
    Outlook.objects.create(instance=calm, used_bytes=50, max_bytes=100, full_at=now + timedelta(days=30))
    Outlook.objects.create(instance=cache, is_cache=True, **full)
    asked = {"instance": troubled, "action": "unlink", "requested_by": cast.requester}
    Remediation.objects.create(**asked, planned_at=now - timedelta(days=1))
    Remediation.objects.create(**asked, state="failed", finished_at=now, tombstone="left", freed_bytes=7)
    Stop.objects.create(pulled_by=cast.approver, reason="Incident.")
    Destination.objects.create(team=troubled.team, channel="slack", problem="The server answered 404.")
    Job.objects.bulk_create(Job(kind="any", subject_id=number, queue="scans") for number in range(101))


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic abc"])
def test_metrics_need_a_token_even_of_someone_logged_in(cast, browse, header):
    assert browse(cast.admin).get("/metrics", headers={"Authorization": header}).status_code == 401


def test_a_token_sees_its_own_teams_and_nothing_unknown_is_made_up(cast, scrape):
    make_trouble(cast)
    (other,) = instances(team="elsewhere", network_zone="vault")
    Instance.objects.filter(pk=other.pk).update(name='a"b\\c\n')
    own, theirs = scrape(cast.viewer), scrape(cast.outsider)
    assert own["serious_findings", "default-0", "default"] == 2
    assert (own["requests", "pending", "default"], own["freed_bytes", "default"]) == (1, 7)
    assert ("scanned_bytes", "default-1", "default") not in own
    assert not any(word in str(own) for word in ("elsewhere", "vault"))
    assert [name for name in theirs if 'a"b\\c\n' in name] == [("instance_info", "production", 'a"b\\c\n', "elsewhere")]
    assert "default-0" not in str(theirs)
    assert theirs["workers", "scans", "vault"] == theirs["freed_bytes", "elsewhere"] == 0


def test_health_follows_the_workers_and_beat(cast, scrape):
    assert scrape(cast.viewer)["healthy",] == 0
    now = {"started_at": timezone.now(), "seen_at": timezone.now()}
    Presence.objects.create(name="one", queues=["scans", "remedies", "alerts"], **now)
    Presence.objects.create(name=BEAT, **now)
    figures = scrape(cast.viewer)
    assert (figures["healthy",], figures["workers", "alerts", ""]) == (1, 1)
    assert figures["scheduler_silence_seconds",] < 60


@pytest.mark.parametrize("queue", ["polls", "watches"])
def test_jobs_that_pile_up_show_in_any_queue(cast, scrape, queue):
    Job.objects.create(kind="any", subject_id=1, queue=queue)
    assert scrape(cast.viewer)["jobs_due", queue, ""] == 1


def test_a_larger_fleet_takes_no_more_queries(cast, scrape):
    root, counts = User.objects.create_superuser("root"), []
    for team, size in (("few", 1), ("many", 300)):
        Outlook.objects.bulk_create(Outlook(instance=each) for each in instances(size, team))
        with CaptureQueriesContext(connection) as queries:
            scrape(root)
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_the_manual_names_every_metric_and_rule(cast, scrape):
    make_trouble(cast)
    manual = (ROOT / "docs/metrics.md").read_text()
    names = [f"keywatch_{name}" for name, *_ in scrape(cast.viewer)] + re.findall(r"alert: (\w+)", RULES.read_text())
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_prometheus_loads_the_rules_and_fires_each_only_where_it_should(cast, live_server, tmp_path, start):
    if not programs.prometheus():
        raise Missing("Prometheus is not installed")
    make_trouble(cast)
    # Beside the rules as shipped runs a copy that does not wait.
    hasty = re.sub(r" +for: .*\n", "", RULES.read_text()).replace("- name: ", "- name: hasty-")
    (tmp_path / "hasty.yml").write_text(hasty)
    site = live_server.url.removeprefix("http://").replace("localhost", "127.0.0.1")
    targets = [{"targets": [site]}, {"targets": [site], "labels": {"__metrics_path__": "/none", "instance": "gone"}}]
    job = {"job_name": "keywatch", "authorization": {"credentials": issue_token(cast.viewer, "prometheus")}}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES), "hasty.yml"],
        "scrape_configs": [{**job, "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    process = start(subprocess.Popen([programs.prometheus(), f"--web.listen-address={address}"], cwd=tmp_path))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def all_active():
        assert process.poll() is None
        with suppress(OSError), opener.open(f"http://{address}/api/v1/rules", timeout=10) as answer:
            groups = json.load(answer)["data"]["groups"]
            is_done = groups and all(rule["alerts"] for group in groups for rule in group["rules"])
            return is_done and [rule for group in groups if "hasty" in group["name"] for rule in group["rules"]]
        return None

    try:
        rules = wait_for(all_active, 120, "every rule to be active", 0.3)
    finally:
        process.kill()
    alerts = [alert for rule in rules for alert in rule["alerts"]]
    assert sorted(alert["labels"]["alertname"] for alert in alerts) == sorted(re.findall(r"alert: (\w+)", hasty))
    assert {alert["state"] for alert in alerts} == {"firing"}
    assert {alert["labels"].get("instance_name") for alert in alerts} == {None, "default-0"}
    assert "default-0 is at 95% of maxmemory." in [alert["annotations"]["summary"] for alert in alerts]
