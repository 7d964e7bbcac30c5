from lab.keyspaces import collection, load


def walk_the_loop(site, server):
    """Scan, request, approve, unlink and undo through the API. Returns the DBA's token."""
    load(server, [*collection("hash", "cart:1", 20_000), ["EXPIRE", "cart:1", 9000]])
    before = server.client.hgetall("cart:1")
    admin, dba, approver = (site.token(role, role) for role in ("admin", "dba", "approver"))
    instance = site.api(admin, "instances", {"name": "shop", "url": server.url, "allow_remediation": True})["id"]
    site.wait_for_state(dba, f"scans/{site.api(dba, 'scans', {'instance': instance})['id']}", "succeeded")
    (finding,) = site.api(dba, f"findings?instance={instance}&kind=big_key")["items"]
    request = {"instance": instance, "db": 0, "key_base64": finding["key_base64"], "action": "unlink", "reason": "Old."}
    path = f"remediations/{site.api(dba, 'remediations', request)['id']}"
    site.api(approver, f"{path}/approve", {})
    site.wait_for_state(dba, path, "succeeded")
    assert server.client.dbsize() == 0
    site.api(approver, f"{path}/undo", {})
    site.wait_for_state(dba, path, "undone")
    assert server.client.hgetall("cart:1") == before
    assert 8000 < server.client.ttl("cart:1") <= 9000
    assert "Traceback" not in site.log.read_text()
    return dba
