"""Names that land on different nodes of a cluster. Different slots are not enough: they may share a node."""

from collections.abc import Callable
from zlib import crc32

from keywatch_client.rules import OWN_PREFIX

TRIES_PER_NODE = 200


def spread_names(kind: bytes, key: bytes, count: int, nodes: int, node_of: Callable[[bytes], str]) -> list[bytes]:
    """`count` names, dealt over the nodes in turn, with the key's own node last. Equal slot maps give equal names.

    The tag stands first, so it decides the slot even if the key has a tag of its own.
    """
    per_node = -(-count // nodes)
    found: dict[str, list[bytes]] = {}
    for number in range(TRIES_PER_NODE * nodes * per_node):
        name = b"%b%b:{%x.%d}:%b" % (OWN_PREFIX, kind, crc32(key), number, key)
        names = found.setdefault(node_of(name), [])
        names += [name] * (len(names) < per_node)
        if len(found) >= nodes and all(len(names) == per_node for names in found.values()):
            break
    home = node_of(key)
    ordered = [found[node] for node in sorted(found, key=lambda node: node == home)]
    return [names[turn] for turn in range(per_node) for names in ordered if turn < len(names)][:count]


def copy_names(key: bytes, copies: int, nodes: int, node_of: Callable[[bytes], str]) -> list[bytes]:
    """One to a node at most. With a single node a copy would only add work."""
    return spread_names(b"copy", key, min(copies, nodes), nodes, node_of) if nodes > 1 and copies else []
