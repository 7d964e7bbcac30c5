import pytest

from keywatch.refusals import Refusal
from lab.servers import Cluster, Sentinelled, Server
from remediation.actions.enable_lazyfree import OPTIONS


def options(server):
    return [server.client.config_get(option)[option] for option in OPTIONS]


@pytest.mark.parametrize("make", [Sentinelled, lambda: Cluster(with_replicas=True)], ids=["sentinel", "cluster"])
def test_every_node_is_set_and_each_gets_its_own_values_back(desk, start, make):
    group = start(make())
    desk.use(group)
    nodes = [server for server in group.servers if server is not getattr(group, "sentinel", None)]
    nodes[-1].client.config_set(OPTIONS[1], "yes")
    before = list(map(options, nodes))
    request = desk.fix("enable_lazyfree")
    assert list(map(options, nodes)) == [["yes"] * 4] * len(nodes)
    assert request.status.startswith(f"Lazyfree is on, on {len(nodes)} nodes. It does not survive a restart")
    with pytest.raises(Refusal, match="already on"):
        desk.request("enable_lazyfree")
    assert desk.undo(request).state == "undone"
    assert list(map(options, nodes)) == before


@pytest.mark.parametrize(("persist", "after_restart"), [(True, "yes"), (False, "no")])
def test_it_survives_a_restart_only_if_it_says_so(desk, redis, server, persist, after_restart):
    assert ("so it survives a restart" in desk.fix("enable_lazyfree", persist=persist).status) == persist
    server.restart()
    assert options(server) == [after_restart] * 4


def test_where_config_is_blocked_it_gives_the_parameter_group_setting(desk, start):
    desk.use(start(Server('rename-command CONFIG ""')))
    with pytest.raises(Refusal, match="parameter group, set lazyfree-lazy-expire, "):
        desk.request("enable_lazyfree")


def test_a_node_that_refuses_leaves_the_others_as_they_were(desk, start):
    group = start(Sentinelled())
    desk.use(group)
    group.replicas[0].client.execute_command("ACL SETUSER default -config|set")
    request = desk.fix("enable_lazyfree")
    assert (request.state, "parameter group" in request.status) == ("failed", True)
    assert options(group.primary) == ["no"] * 4
