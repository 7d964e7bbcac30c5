import re
from datetime import timedelta

import pytest
import redis
from django.utils import timezone

from keywatch.refusals import Refusal
from keywatch.servers.acl import remediation_line
from keywatch.servers.capabilities import probe
from keywatch.servers.connection import Connection
from keywatch_client import Keywatch, RateLimited, Rule
from keywatch_client.rules import RULES_KEY
from lab.browser import log_in
from lab.flash_sale import KEY, flash_sale
from lab.processes import wait_for
from lab.servers import Cluster, Server
from lab.site import Site
from lab.traffic import Traffic
from remediation import explain, upkeep, workflow
from remediation.models import Remediation
from scans.models import Credential
from scans.watching import intake
from scans.watching.workflow import issue_token as issue_report_token
from scans.watching.workflow import request_watch
from tests.keywatch_client.conftest import calls


def report(desk, key="hot", follows_rules=True, **commands):
    token, _ = issue_report_token(desk.cast.admin, desk.instance, "shop")
    keys = [{"key": key, "commands": commands or {"GET": 5000}}]
    intake.take(token, intake.Report(host="web", process="1", seconds=100, follows_rules=follows_rules, keys=keys))


class Application:
    def __init__(self, client):
        self.keywatch = Keywatch(poll_seconds=0.05)
        self.client = self.keywatch.attach(client)

    def wait_for_rule(self, rule):
        wait_for(lambda: self.client.exists("other") + 1 and self.keywatch.rule_for("hot") == rule)


@pytest.fixture
def app(desk, server):
    desk.use(server).set("hot", "old")
    report(desk)
    return Application(server.connect())


def test_an_approved_cache_is_picked_up_with_no_deploy_and_undo_lifts_it(desk, app, server):
    request = desk.request("cache_locally", "hot", stale="1 min")
    assert not server.client.exists(RULES_KEY)
    assert (
        "Up to 1 min, whoever writes"
        in {each.question: each.text for each in explain.answers(request)}["How stale can a read be?"]
    )
    assert desk.approve(request).state == "active"
    app.wait_for_rule(Rule(cache=True, stale_seconds=60))
    assert ({app.client.get("hot") for _ in range(100)}, calls(server)) == ({b"old"}, 1)
    assert desk.instance.watches.get().cause == f"Request {request.pk} came into force."

    server.client.set("hot", "new")
    assert (desk.undo(request).state, request.can_undo) == ("undone", False)
    app.wait_for_rule(None)
    assert (app.client.get("hot"), server.client.keys()) == (b"new", [b"hot"])


def test_it_ends_in_the_application_without_keywatch_and_then_the_request_closes(desk, app, server):
    request = desk.fix("cache_locally", "hot", duration=2)
    app.wait_for_rule(Rule(cache=True))
    app.wait_for_rule(None)
    assert server.client.exists(RULES_KEY)
    Remediation.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    upkeep.lift_finished_remedies()
    assert (desk.work(request).state, request.can_undo, server.client.exists(RULES_KEY)) == ("succeeded", False, 0)


def test_a_rate_limit_reaches_the_application_with_its_fallback(desk, app):
    request = desk.fix("rate_limit", "hot", per_second=1, fallback="busy")
    app.wait_for_rule(Rule(per_second=1, fallback="busy"))
    wait_for(lambda: app.client.set("hot", "new") and app.client.get("hot") == b"busy")
    with pytest.raises(RateLimited):
        [app.client.getrange("hot", 0, end) for end in range(100)]
    workflow.cancel(desk.cast.requester, request)
    assert desk.work(request).state == "cancelled"
    app.wait_for_rule(None)


def test_copies_spread_over_a_cluster(desk, start):
    cluster = start(Cluster())
    desk.use(cluster).set("hot", "old")
    report(desk)
    app = Application(redis.RedisCluster("127.0.0.1", cluster.servers[0].port))
    request = desk.fix("spread_copies", "hot", stale=1)
    assert all(str(node.address) in request.warnings[-1] for node in cluster.servers)
    app.wait_for_rule(Rule(copies=8, stale_seconds=1))
    wait_for(lambda: app.client.get("hot") and all(node.client.keys("keywatch:copy:*") for node in cluster.servers))
    desk.undo(request)
    app.wait_for_rule(None)
    wait_for(lambda: cluster.client.keys(target_nodes="primaries") == [b"hot"])


def test_a_missing_key_can_be_cooled_under_the_least_privileges(desk, start, flavour):
    server = start(Server(flavour=flavour))
    with Connection(server.target) as connection:
        server.client.execute_command(*remediation_line(probe(connection), "secret").split())
    desk.use(server)
    credential = Credential(team=desk.instance.team, name="fix", username="keywatch-fix")
    credential.set_secrets("secret")
    credential.save()
    desk.instance.remediation_credential = credential
    desk.instance.save()
    report(desk)
    request = desk.fix("cache_locally", "hot")
    assert (request.state, server.client.hkeys(RULES_KEY)) == ("active", [b"hot"])
    assert (desk.undo(request).state, server.client.keys()) == ("undone", [])


def test_undo_leaves_a_rule_that_someone_else_has_put_there_since(desk, app, server):
    request = desk.fix("cache_locally", "hot")
    server.client.hset(RULES_KEY, "hot", "another")
    desk.undo(request)
    assert server.client.hget(RULES_KEY, "hot") == b"another"


@pytest.mark.parametrize("action", ["cache_locally", "rate_limit"])
def test_it_is_refused_when_no_traffic_goes_through_the_library(desk, app, action):
    report(desk, "java", follows_rules=False)
    for key in ("java", "unheard of"):
        with pytest.raises(Refusal, match="No application has reported using"):
            desk.request(action, key)


def test_plans_that_cannot_help_are_refused_or_advised_against(desk, app):
    with pytest.raises(Refusal, match="this instance has one primary"):
        desk.request("spread_copies", "hot")
    with pytest.raises(Refusal, match="stale"):
        desk.request("cache_locally", "hot", stale="1 h")
    report(desk, "counter", GET=5000, INCR=3000)
    assert (
        "Advised against: counter is written 30 times a second" in desk.request("cache_locally", "counter").warnings[1]
    )
    assert "Advised against" not in " ".join(desk.request("cache_locally", "hot").warnings)


def test_the_approver_is_told_how_much_traffic_bypasses_the_library(desk, app, server, start, work):
    start(Traffic(server, [["GET", "hot"]] * 200, batch=200))
    request_watch(desk.cast.requester, desk.instance, 1)
    work()
    total = desk.instance.findings.get().details["ops_per_second"]
    warning = desk.request("cache_locally", "hot").warnings[0]
    assert warning.startswith(f"hot: About {50 / total:.0%} of its traffic goes through keywatch_client: 50 calls")


def test_the_demos_flash_sale_is_found_cooled_and_charted(start, server, page):
    site = start(Site())
    admin, password = site.token("admin", "admin"), site.password("approver", "approver")
    instance = site.api(admin, "instances", {"name": "shop", "url": server.url, "allow_remediation": True})["id"]
    start(flash_sale(server, site, instance, admin))
    assert KEY in [finding["key"] for finding in site.api(admin, f"findings?instance={instance}")["items"]]
    (request,) = site.api(admin, "remediations")["items"]
    site.api(site.token("approver", "approver"), f"remediations/{request['id']}/approve", {})
    site.wait_for_state(admin, f"remediations/{request['id']}", "active")
    after = site.api(admin, "watches")["items"][0]["id"]
    keys = site.wait_for_state(admin, f"watches/{after}", "succeeded")
    (banner,) = (key for key in keys["hot_keys"] + keys["other_busy_keys"] if key["key"] == KEY)
    assert banner["absorbed_per_second"] > 100 * banner["ops_per_second"]

    log_in(page, f"{site.url}/admin/remediation/remediation/{request['id']}/", "approver", password)
    page.wait_for_selector("#cooling .scatterlayer .trace")
    was, now = (
        int(each.replace(",", "")) for each in re.findall(r"from (\S+) to (\S+)", page.inner_text("#cooling"))[0]
    )
    assert now < was / 2
