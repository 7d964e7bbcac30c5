from datetime import timedelta

import pytest
from django.utils import timezone

from lab.values import fill
from remediation import standing
from remediation.models import Remediation, StandingApproval
from scans.models import Instance
from tests.scans.monitoring.conftest import big_key


@pytest.fixture
def ids(call, cast):
    return lambda path, user=cast.requester: [item["id"] for item in call(user, path).json()["items"]]


def test_requests_are_filtered_as_on_their_page(desk, redis, cast, call, ids):
    for name in ("cart:1", "feed:1"):
        fill(redis, name, "hash", 10)
    finding = big_key(desk.instance, b"feed:1")
    done, waiting = desk.fix("unlink", "cart:1").pk, desk.request("gradual_delete", "feed:1").pk
    expected = {
        "open=true": [waiting],
        "backups=true": [done],
        "tombstones=true": [],
        "mine=true&limit=1&offset=1": [done],
        "action=unlink": [done],
        "requested_by=APPROVER": [],
        "search=FEED": [waiting],
        f"finding={finding.pk}": [waiting],
        "since=2999-01-01T00:00:00Z": [],
    }
    assert {query: ids(f"remediations?{query}") for query in expected} == expected
    assert call(cast.viewer, f"remediations/{waiting}").json()["missing_approvals"] == 1
    (shown,) = call(cast.viewer, f"remediations/{waiting}/shown").json()["items"]
    assert (shown["key"], shown["length"], shown["use"]) == ("feed:1", 10, "in use")
    suited = [each["name"] for each in call(cast.viewer, f"actions?finding={finding.pk}").json()["items"]]
    assert ("reshard" in suited, "enable_lazyfree" in suited) == (True, False)
    Instance.objects.update(mask_key_names=True)
    assert ids("remediations?search=feed") == []


def test_a_tombstone_is_requested_by_the_request_that_left_it(desk, redis, cast, call):
    redis.set("gone", 1)
    earlier = desk.fix("unlink", "gone")
    body = {"instance": desk.instance.pk, "leftover_of": earlier.pk, "action": "unlink", "reason": "Left over."}
    assert "has left no tombstone" in call(cast.requester, "remediations", body).json()["detail"]
    redis.set("left", 1)
    Remediation.objects.update(tombstone="left")
    assert call(cast.requester, "remediations", body).json()["key"] == "left"


def test_a_request_is_repeated_on_a_schedule_and_filed_at_once(desk, redis, cast, call, ids):
    redis.set("tmp:1", 1)
    model = desk.fix("unlink", pattern="tmp:*")
    path, body = f"remediations/{model.pk}/repeat", {"name": "Temporary keys", "schedule": "daily"}
    assert call(cast.viewer, path, body).status_code == 403
    saved = call(cast.requester, path, body).json()["id"]
    assert call(cast.viewer, f"cleanups/{saved}/file", {}).status_code == 403
    filed = call(cast.requester, f"cleanups/{saved}/file", {}).json()
    assert (filed["pattern"], filed["state"]) == ("tmp:*", "pending")
    assert call(cast.viewer, f"cleanups/{saved}").json()["last_request"] == filed["id"]
    assert call(cast.viewer, f"cleanups/{saved}/events").json()["items"][0]["action"] == "cleanup.created"
    assert (ids(f"cleanups?instance={desk.instance.pk}"), ids("cleanups?instance=0")) == ([saved], [])
    assert call(cast.outsider, f"cleanups/{saved}").status_code == 404


def test_standing_approvals_are_listed_with_their_use_in_few_queries(
    desk, redis, cast, call, ids, django_assert_max_num_queries
):
    first, *_ = (
        standing.grant(cast.approver, [desk.instance], ["tmp:*"], ["unlink"], 2**20, 60, "X") for _ in range(20)
    )
    redis.set("tmp:1", 1)
    request = desk.request("unlink", "tmp:1")
    StandingApproval.objects.exclude(pk=first.pk).update(expires_at=timezone.now() - timedelta(days=1))
    with django_assert_max_num_queries(15):
        listed = call(cast.viewer, "standing-approvals").json()["items"]
    assert [each["used_bytes"] for each in listed] == [0] * 19 + [request.bytes]
    assert call(cast.viewer, f"standing-approvals/{first.pk}").json() == listed[-1]
    assert ids(f"standing-approvals?state=active&instance={desk.instance.pk}") == [first.pk]
    assert ids(f"remediations?standing_approval={first.pk}") == [request.pk]
