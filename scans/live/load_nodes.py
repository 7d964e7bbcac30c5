"""Visit every node of a deployment at once, so that one that hangs costs a single timeout."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from keywatch.servers.connection import Connection, Info
from keywatch.servers.distrust import making_sense_of
from keywatch.servers.errors import Refused, ServerError
from keywatch.servers.target import Address, Target
from keywatch.servers.topology import Shard, Topology

T = TypeVar("T")
MOST_AT_ONCE = 16


@dataclass
class Node:
    address: Address
    shard: Shard
    # Empty where INFO is not allowed.
    info: Info = field(default_factory=dict)
    # Why the node could not be read.
    problem: str = ""

    @property
    def is_primary(self) -> bool:
        return self.address == self.shard.primary

    @property
    def why_no_info(self) -> str:
        return self.problem or ("" if self.info else not_allowed("INFO", self.address))


@dataclass
class Visit(Generic[T]):
    node: Node
    # None if the node has a problem.
    result: T | None = None


def not_allowed(command: str, address: Address) -> str:
    return f"{command} is not available to this account on {address}."


def unseen_nodes(topology: Topology, nodes: list[Node]) -> list[str]:
    """Why the deployment may have more nodes than were visited."""
    if topology.kind == "standalone" and not (nodes[0].info or nodes[0].problem):
        return [f"Without INFO, any replicas of {nodes[0].address} cannot be found."]
    return topology.gaps


def visit_nodes(target: Target, topology: Topology, read: Callable[[Connection, Node], T]) -> list[Visit[T]]:
    def visit(node: Node) -> Visit[T]:
        try:
            with making_sense_of(node.address), Connection(target, node.address) as connection:
                node.info = connection.info()
                return Visit(node, read(connection, node))
        except Refused as refusal:
            node.problem = f"{node.address} cannot answer just now ({refusal.code})."
        except ServerError as error:
            node.problem = str(error)
        return Visit(node)

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        return list(pool.map(visit, [Node(address, shard) for shard in topology.shards for address in shard.nodes]))
