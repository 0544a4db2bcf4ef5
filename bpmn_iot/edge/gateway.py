"""In the cluster: the calls of edges. Any server answers any of them, from the store alone."""

import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

import msgspec

from bpmn_iot.cluster.server import Server
from bpmn_iot.edge import marks, parcels, shipments, wire
from bpmn_iot.service.commands import seat, wait_for
from bpmn_iot.store import edges, losses, nodes, roster
from bpmn_iot.store.database import Connection, Topic
from bpmn_iot.store.edges import Edge
from bpmn_iot_engine.errors import Conflict, Full, Invalid

log = logging.getLogger(__name__)

# A busy cluster has news with every commit, and most of it is for somebody else.
PAUSE_BETWEEN_LOOKS = 0.005
MAX_HEARTBEAT_TIMEOUT = 86_400


def _cluster(connection: Connection) -> str:
    return str(connection.rows("SELECT coalesce(cluster, '') FROM meta")[0][0])


def _recognised(connection: Connection, name: str, call: wire.Call, strict: bool) -> Edge | None:
    """None for an edge that has never joined. Raises `Conflict` if it is not the one we know.

    Unless `strict`, another call may have confirmed a later parcel than this one names.
    """
    edges.require_cluster(connection, "be the upstream of another")
    if call.cluster not in (None, _cluster(connection)):
        raise Conflict(
            "other-cluster",
            f"Edge {name!r} belongs to another cluster. Correct its --upstream or, to move it to "
            "this one, start it with an empty store.",
        )
    if not (edge := edges.named(connection, name)):
        if nodes.named(connection, name):
            raise Conflict("name-taken", str(edges.name_taken(name, by_edge=False)))
        if call.cluster is None:
            return None
    if not edge or (edge.store != call.store and call.cluster):
        raise Conflict(
            wire.REMOVED,
            f"Edge {name!r} was removed from the cluster, and its fragments were given away. "
            "To join again, start it with an empty store.",
        )
    if edge.store != call.store:
        raise Conflict(
            wire.REPLACED,
            f"The cluster knows an edge {name!r} with another store: this one was wiped, or is a "
            f"second of that name. If the old store is lost, run `bpmn-iot node remove {name}` "
            "against the cluster. This edge then joins, and goes on from what was relayed.",
        )
    if call.received > edge.sealed or (strict and call.received < edge.confirmed):
        raise marks.diverged(name, edge_is_behind=call.received < edge.confirmed)
    return edge


def _member(connection: Connection, name: str, call: wire.Call, strict: bool = True) -> Edge:
    if edge := _recognised(connection, name, call, strict):
        return edge
    raise Conflict("edge-unknown", f"Edge {name!r} has yet to join.")


def _note(connection: Connection, edge: Edge, call: wire.Call) -> None:
    if call.received > edge.confirmed:
        parcels.confirm(connection, edge)
    if call.backlog != edge.backlog:
        connection.rows("UPDATE edge SET backlog = ? WHERE name = ?", (call.backlog, edge.name))


def push(server: Server, name: str, call: wire.Push) -> wire.Receipt:
    with server.database.read() as connection:
        # Compiling what is new takes too long for a transaction that all others wait for.
        server.catalogs.current(connection)
    with server.database.write() as connection:
        edge = _member(connection, name, call, strict=call.alone)
        receipt = shipments.apply(connection, server.territories.of(connection, name), call.legs)
        shipped = sum(len(piece.body) for leg in call.legs for piece in leg.pieces)
        call.backlog = max(call.backlog - shipped, 0)
        _note(connection, edge, call)
    for reason in receipt.passed_over:
        log.warning("Passed over from edge %s: %s", name, reason)
    return receipt


def _record(connection: Connection, node: nodes.Node, call: wire.Poll) -> None:
    nodes.beat(connection, node)
    sql = "UPDATE node SET devices = ?1 WHERE name = ?2 AND devices <> ?1"
    connection.rows(sql, (msgspec.json.encode(call.devices).decode(), node.server.name))
    if call.losses:
        losses.take_report(connection, node.server.name, call.losses)


def _beat(server: Server, name: str, call: wire.Poll) -> None:
    """Record a heartbeat, by the cluster's clock. An edge that is new or back joins first."""
    node = replace(call.node, server=replace(call.node.server, edge=True))
    if node.server.name != name or not 0 < node.timeout <= MAX_HEARTBEAT_TIMEOUT:
        raise Invalid("invalid-node", f"The record is not that of an edge named {name!r:.80}.")
    try:
        # It is kept as JSON, which has no NaN, and every server must be able to read it back.
        msgspec.json.decode(msgspec.json.encode(call), type=wire.Poll)
    except msgspec.DecodeError as error:
        raise wire.damaged(error) from None
    with server.database.read() as connection:
        edge, known = _recognised(connection, name, call, True), nodes.named(connection, name)
    is_back = not known or (known.state, known.incarnation) != (nodes.AVAILABLE, node.incarnation)
    if edge and not is_back and call.received == edge.confirmed:
        with server.database.update() as connection:
            _record(connection, node, call)
            _note(connection, edge, call)
        return
    with server.database.write() as connection:
        if not _recognised(connection, name, call, True):
            connection.rows("INSERT INTO edge (name, store) VALUES (?, ?)", (name, call.store))
            connection.rows(
                "UPDATE meta SET cluster = coalesce(cluster, ?)", (secrets.token_hex(16),)
            )
        moves = roster.join(connection, node) if is_back else []
        _record(connection, node, call)
        _note(connection, _member(connection, name, call), call)
    if is_back:
        log.info("Edge %s has joined", name)
    for move in moves:
        log.info("%s goes to %s: %s", move.fragment, move.target, move.reason)


def poll(server: Server, name: str, call: wire.Poll, gone: Callable[[], bool]) -> wire.Delivery:
    """Answer as soon as there is something for the edge, or when its `wait` is over."""
    began = time.monotonic()
    _beat(server, name, call)
    with server.database.snapshot() as connection:
        delivery = wire.Delivery(_cluster(connection))
        territory = server.territories.of(connection, name)
        delivery.ended = parcels.endings(connection, territory, call.visitors)

    def look() -> bool:
        with server.database.snapshot() as connection:
            territory = server.territories.of(connection, name)
            is_due = parcels.is_due(connection, territory, _member(connection, name, call), call)
            if territory.view.digest == call.view:
                parcels.lend_jobs(connection, territory, call, delivery)
        if is_due:
            with server.database.write() as connection:
                edge = _member(connection, name, call)
                territory = server.territories.of(connection, name)
                delivery.parcel = parcels.next_parcel(connection, territory, edge, call)
        return bool(delivery)

    def look_again() -> bool:
        time.sleep(PAUSE_BETWEEN_LOOKS)
        return gone() or look()

    if not look() and call.wait:
        with seat(server.edge_polls) as seated:
            if not seated:
                raise Full("too-many-edges", "Too many edges wait here. Ask another server.")
            wait_for(server, Topic, call.wait, look_again)
    delivery.time, delivery.held = server.clock.now(), time.monotonic() - began
    return delivery


def packages(server: Server, name: str, call: wire.AskPackages) -> wire.Packages:
    with server.database.snapshot() as connection:
        _member(connection, name, call)
        territory = server.territories.of(connection, name)
        return parcels.packages(connection, territory, call.deployments)


def states(server: Server, name: str, call: wire.AskStates) -> wire.States:
    with server.database.snapshot() as connection:
        _member(connection, name, call)
        return parcels.states(connection, server.territories.of(connection, name), call)


def listed(server: Server) -> list[tuple[Edge, nodes.Node]]:
    with server.database.snapshot() as connection:
        known = {node.server.name: node for node in nodes.nodes(connection)}
        return [(edge, known[edge.name]) for edge in edges.listed(connection)]
