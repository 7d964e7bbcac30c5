from lab.keyspaces import collection, load
from remediation import leftovers, runner, workflow


def test_a_cancelled_request_ends_without_its_server_and_is_wound_down_when_that_returns(
    desk, redis, server, monkeypatch
):
    def vanish():
        server.client.save()
        server.kill()

    load(server, [*collection("hash", "cart", 30_000), ["EXPIRE", "cart", 9000]])
    before, request = redis.hgetall("cart"), desk.request("unlink", "cart")
    desk.when(monkeypatch, "Backing up", vanish)
    assert desk.approve(request).state == "running"
    workflow.cancel(desk.cast.requester, request)
    assert "this ends without the server" in desk.work(request).status

    monkeypatch.setattr(runner, "LONGEST_ABSENCE_SECONDS", 0)
    assert desk.work(request).state == "cancelled"
    assert f"Data may be in {request.leftover}. That is done when the server is back." in request.status
    leftovers.request_looks()
    assert (desk.work(request).state, request.can_put_back) == ("cancelled", True)

    server.restart(keep_data=False)
    leftovers.request_looks()
    assert (desk.work(request).state, request.leftover) == ("cancelled", "")
    assert (server.client.keys(), server.client.hgetall("cart")) == ([b"cart"], before)
    assert 8000 < server.client.ttl("cart") <= 9000
    assert leftovers.UNTIDY not in request.checkpoint
