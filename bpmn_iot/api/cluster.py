"""Nodes, fragments, their moves and the ring."""

from typing import Literal

from pydantic import Field

from bpmn_iot.api.access import Role
from bpmn_iot.api.routing import Routes, server
from bpmn_iot.api.shapes import (
    AT_NUMBER,
    AT_TEXT,
    Body,
    Name,
    Page,
    Paging,
    Reply,
    Text,
    Time,
    cursor_at,
    shown,
)
from bpmn_iot.service import cluster
from bpmn_iot.service.filters import require_known
from bpmn_iot_engine.reader.lanes import Layer

routes = Routes("cluster")


class Fragment(Reply):
    id: str
    process: str
    version: int
    lane: str
    name: str
    partition: int
    priority: int
    requires: list[str]
    node: str | None
    reason: str | None = Field(description="Why it waits, if it has no node.")


class Verdict(Reply):
    node: str
    qualifies: bool = Field(description="It could host the fragment, and was passed over.")
    reason: str


class Choice(Reply):
    fragment: str
    node: str | None
    reason: str
    others: list[Verdict] = Field(description="Every other server, clockwise from the fragment.")


class Hardware(Reply):
    architecture: str
    cores: float
    memory: int = Field(description="In bytes.")
    disk: int = Field(description="In bytes.")
    gpus: list[str]


class Software(Reply):
    os: str
    os_version: str
    python: str
    bpmn_iot: str


class Description(Reply):
    layer: Layer
    location: list[str]
    hardware: Hardware
    software: Software
    devices: list[str]
    max_scripts: int = Field(description="How many it runs at a time; 0 if it allows none.")


class Load(Reply):
    """As of its last heartbeat. The shares are of the whole machine, from 0 to 1."""

    cpu: float
    memory: float
    disk: float
    backlog: int = Field(description="Commands that it has yet to run or to pass on.")


class Node(Reply):
    name: str
    state: Literal["AVAILABLE", "UNAVAILABLE"]
    draining: bool
    probation: bool = Field(description="It was lost lately, and gets only what no other can host.")
    url: str
    provides: list[str]
    weight: float
    virtual_nodes: int
    heartbeat: Time
    heartbeat_timeout: float
    fragments: int
    backlog: int = Field(description="Commands that wait in the inboxes that it serves.")
    description: Description
    load: Load


class Bucket(Reply):
    priority: int
    fragments: list[Fragment]


class NodeDetail(Node):
    buckets: list[Bucket]


class Move(Reply):
    id: int
    time: Time
    fragment: str
    priority: int
    source: str | None
    target: str | None
    reason: str


class NodeChange(Reply):
    name: str
    moves: list[Move]


class Assignment(Body):
    lane: Name = Field(description="Its id, or the process's if that has no lanes.")
    node: Name = Field(description="The edge.")


class Assigned(Reply):
    process: str
    lane: str
    node: str
    moves: list[Move] = Field(description="None while the edge is not in service.")


class Takeover(Reply):
    fragment: str
    priority: int
    target: str | None


class RingShare(Reply):
    node: str
    share: float = Field(description="Of the ring's points, from 0 to 1.")
    fragments: int
    if_lost: list[Takeover]


class FragmentFilter(Paging):
    process: Text | None = None
    node: Text | None = None


def _node(view: cluster.NodeView) -> Node:
    member = view.node.server
    return shown(
        Node,
        view.node,
        name=member.name,
        provides=sorted(member.provides),
        description=member.description,
        weight=member.weight,
        virtual_nodes=member.virtual_nodes,
        heartbeat_timeout=view.node.timeout,
        fragments=len(view.fragments),
        backlog=view.backlog,
    )


@routes.add("GET /nodes", Role.VIEWER)
def list_nodes(query: Paging) -> Page[Node]:
    """List the servers, by name."""
    after = query.position(AT_TEXT) or ""
    found = sorted(map(_node, cluster.all_nodes(server())), key=lambda node: node.name)
    return query.page([node for node in found if node.name > after], lambda node: node.name)


@routes.add("GET /nodes/<name>", Role.VIEWER)
def get_node(name: str) -> NodeDetail:
    """Show a server with its priority buckets."""
    view = cluster.one_node(server(), name)
    buckets = [
        {"priority": priority, "fragments": [fragment for _, fragment in bucket]}
        for priority, bucket in view.fragments.by_priority().items()
    ]
    return shown(NodeDetail, _node(view), buckets=buckets)


@routes.add("POST /nodes/<name>/drain", Role.ADMIN)
def drain_node(name: str) -> NodeChange:
    """Move a server's fragments away, and give it no others."""
    return shown(NodeChange, None, name=name, moves=cluster.drain(server(), name, True))


@routes.add("POST /nodes/<name>/undrain", Role.ADMIN)
def undrain_node(name: str) -> NodeChange:
    """Give a drained server its share again."""
    return shown(NodeChange, None, name=name, moves=cluster.drain(server(), name, False))


@routes.add("DELETE /nodes/<name>", Role.ADMIN)
def remove_node(name: str) -> NodeChange:
    """Forget a server that is down or drained. One that still runs then exits."""
    return shown(NodeChange, None, name=name, moves=cluster.remove(server(), name))


@routes.add("GET /fragments", Role.VIEWER)
def list_fragments(query: FragmentFilter) -> Page[Fragment]:
    """List where each fragment runs, in order of deployment."""
    found = cluster.fragments(server(), query.process, query.node, query.position(AT_NUMBER) or 0)
    if not found:
        require_known(server(), query.process, node=query.node)
    items = [shown(Fragment, each) for each in found[: query.limit]]
    following = cursor_at(found[query.limit - 1].address) if len(found) > query.limit else None
    return Page(items=items, next=following)


@routes.add("POST /fragments/<name:process>/assign", Role.ADMIN)
def assign_lane(process: str, body: Assignment) -> Assigned:
    """Say which edge is to run a lane that needs a device, and waits to be told."""
    moves = cluster.assign(server(), process, body.lane, body.node)
    return shown(Assigned, body, process=process, moves=moves)


@routes.add("GET /moves", Role.VIEWER)
def list_moves(query: Paging) -> Page[Move]:
    """List the moves of fragments, newest first."""
    found = cluster.moves(server(), query.position(AT_NUMBER), query.limit + 1)
    return query.page([shown(Move, each) for each in found], lambda move: move.id)


@routes.add("GET /ring", Role.VIEWER)
def get_ring(query: Paging) -> Page[RingShare]:
    """Show each server's share of the ring, and what losing it would move."""
    after = query.position(AT_TEXT) or ""
    shares = [
        RingShare(
            node=each.server,
            share=each.share,
            fragments=len(each.fragments),
            if_lost=[
                Takeover(fragment=fragment.id, priority=fragment.priority, target=target)
                for fragment, target in each.if_lost
            ],
        )
        for each in sorted(cluster.ring(server()), key=lambda each: each.server)
        if each.server > after
    ]
    return query.page(shares, lambda share: share.node)
