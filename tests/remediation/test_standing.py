import pytest

from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from keywatch.jobs import queue, worker
from keywatch.refusals import Forbidden, Refusal
from remediation import cleanups, filing, standing, workflow
from remediation.models import Cleanup, Remediation, StandingApproval
from scans.models import Instance
from tests.remediation.desk import in_hours


def grant(desk, user=None, **changes):
    bounds = {"patterns": ["cache:*"], "actions": ["unlink"], "max_bytes": 15_000, "seconds": 3600, "reason": "On call"}
    return standing.grant(user or desk.cast.approver, **{"instances": [desk.instance], **bounds, **changes})


@pytest.fixture
def granted(desk, redis):
    redis.mset({"cache:1": "x" * 9000, "cache:2": "x" * 9000, "cache:small": "x", "cart": "x"})
    return grant(desk)


def test_a_matching_request_runs_at_any_hour_and_is_reviewed_afterwards(desk, redis, granted):
    desk.policy(window_hours=f"{in_hours(2):%H:%M}-{in_hours(3):%H:%M}")
    request = desk.request("unlink", "cache:1")
    assert (request.state, redis.get("cache:1"), request.can_undo) == ("succeeded", None, True)
    assert list(workflow.waiting_for(desk.cast.approver)) == [request]
    workflow.review(desk.cast.approver, request)
    assert not workflow.waiting_for(desk.cast.approver)
    desk.policy(standing_ignores_window=False)
    assert desk.request("unlink", pattern="cache:sm*").status.startswith("Waiting for the maintenance window")


@pytest.mark.parametrize(
    "ask",
    [
        lambda desk: desk.request("unlink", "cart"),
        lambda desk: desk.request("unlink", "cache:1", "cart"),
        lambda desk: desk.request("unlink", pattern="ca*", filters={"max_bytes": 500}),
        lambda desk: desk.request("unlink", "cache:1", backup=False),
        lambda desk: desk.request("expire", "cache:1", ttl=1),
        lambda desk: desk.request("unlink", "cache:1", "cache:2"),
        lambda desk: desk.request("unlink", "cache:1") and desk.request("unlink", "cache:2"),
        lambda desk: desk.work(filing.submit(desk.cast.approver, desk.draft("unlink", "cache:1"))),
    ],
    ids=["key", "one of the keys", "pattern", "no backup", "action", "bytes", "bytes in all", "own request"],
)
def test_a_request_outside_the_bounds_waits_for_a_person(desk, granted, ask):
    assert ask(desk).state == "pending"


@pytest.mark.parametrize(
    "lapse",
    [
        lambda desk: standing.revoke(desk.cast.admin, StandingApproval.objects.get()),
        lambda desk: StandingApproval.objects.update(expires_at=in_hours(-1)),
        lambda desk: add_user("approver", Role.VIEWER),
        lambda desk: (Instance.objects.update(db=0), desk.instance.refresh_from_db()),
    ],
    ids=["revoked", "expired", "role lost", "address changed"],
)
def test_one_that_has_lapsed_covers_neither_waiting_nor_new_requests(desk, redis, granted, lapse):
    waiting = filing.submit(desk.cast.requester, desk.draft("unlink", "cache:1"))
    assert waiting.state == "approved"
    lapse(desk)
    assert (desk.work(waiting).state, desk.request("unlink", "cache:small").state) == ("pending", "pending")
    assert redis.dbsize() == 4


def test_it_counts_as_one_approver(desk, granted):
    desk.policy(approvers=2)
    grant(desk)
    assert desk.request("unlink", "cache:1").state == "pending"
    grant(desk, desk.cast.admin)
    assert desk.request("unlink", "cache:small").state == "succeeded"


@pytest.mark.parametrize(
    "change",
    [{"actions": ["expire"]}, {"patterns": [" "]}, {"max_bytes": 0}, {"seconds": 10**8}, {"instances": []}],
    ids=str,
)
def test_it_must_be_bounded(desk, redis, change):
    with pytest.raises(Refusal):
        grant(desk, **change)


def test_only_an_approver_of_the_team_grants_one(desk, redis):
    for user in (desk.cast.requester, desk.cast.outsider):
        with pytest.raises(Forbidden):
            grant(desk, user)


def test_a_saved_cleanup_files_a_fresh_request_each_time_it_is_due(desk, redis):
    def fall_due():
        Cleanup.objects.update(next_run_at=in_hours(-1))
        cleanups.file_due()
        cleanups.file_due()
        worker.run_next(queue.REMEDIES)
        return desk.work(Remediation.objects.first()), Cleanup.objects.get().problem

    cleanups.save(desk.cast.requester, desk.draft("unlink", pattern="tmp:*"), "Temporary keys", "daily")
    redis.set("tmp:1", "x")
    first, _ = fall_due()
    assert (first.state, first.key_count, redis.dbsize()) == ("pending", 1, 1)
    assert fall_due() == (first, f"Request {first.pk} is still open, and asks for the same.")

    desk.approve(first)
    redis.mset({"tmp:2": "x", "tmp:3": "x"})
    second, problem = fall_due()
    assert (second.key_count, problem, Remediation.objects.count()) == (2, "", 2)
    add_user("requester", Role.VIEWER)
    assert "you need the DBA role" in fall_due()[1]
