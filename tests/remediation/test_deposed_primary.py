"""A primary that was frozen wakes up replaced. Until Sentinel tells it so, it accepts writes that count for nothing."""

import pytest

from lab.keyspaces import collection, load
from lab.processes import wait_for
from lab.servers import Sentinelled
from remediation import workflow
from remediation.steps import tombstones


@pytest.fixture
def group(desk, start):
    group = start(Sentinelled())
    load(group, collection("hash", "cart", 20_000))
    group.settle()
    desk.use(group)
    return group


def depose(group):
    group.primary.freeze()
    wait_for(lambda: group.sentinel.client.sentinel_master("shop")["port"] == group.replicas[0].port, 60)
    group.primary.thaw()


def test_a_delete_is_done_again_on_the_new_primary(desk, group, monkeypatch):
    request = desk.request("unlink", "cart")
    desk.when(monkeypatch, "Backing up", lambda: depose(group))
    assert desk.work_until_idle(desk.approve(request)).state == "succeeded"
    assert group.replicas[0].client.keys() == []


def test_an_undo_is_done_again_on_the_new_primary(desk, group, monkeypatch):
    request = desk.fix("unlink", "cart")
    desk.when(monkeypatch, "Restoring", lambda: depose(group))
    workflow.undo(desk.cast.approver, request)
    assert desk.work_until_idle(request).state == "undone"
    assert (group.replicas[0].client.keys(), group.replicas[0].client.hlen("cart")) == ([b"cart"], 20_000)


def test_a_key_is_put_back_on_the_new_primary(desk, group, monkeypatch):
    request = desk.request("unlink", "cart")
    desk.when(monkeypatch, "Backing up", lambda: workflow.cancel(desk.cast.requester, request))
    attach, faults = tombstones.attach, [depose]
    monkeypatch.setattr(tombstones, "attach", lambda *arguments: (faults and faults.pop()(group)) or attach(*arguments))
    assert desk.work_until_idle(desk.approve(request)).state == "cancelled"
    assert (group.replicas[0].client.keys(), group.replicas[0].client.hlen("cart")) == ([b"cart"], 20_000)
