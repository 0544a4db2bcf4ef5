"""Attachments that go down to an edge: who may fetch which, and the edge's own copy."""

from collections.abc import Collection

from bpmn_iot.connectors import Attachment
from bpmn_iot.store import work
from bpmn_iot.store.database import Connection, chunks, marks


def grant(connection: Connection, edge: str, digests: Collection[str]) -> None:
    """Those that name no attachment are left out."""
    for some in chunks(sorted(digests)):
        connection.rows(
            "INSERT INTO edge_attachment (digest, edge) SELECT digest, ? FROM attachment "
            f"WHERE digest IN ({marks(some)}) ON CONFLICT DO NOTHING",
            (edge, *some),
        )


def is_granted(connection: Connection, edge: str, digest: str) -> bool:
    sql = "SELECT 1 FROM edge_attachment WHERE digest = ? AND edge = ?"
    return bool(connection.rows(sql, (digest, edge)))


def forget_removed(connection: Connection) -> None:
    connection.rows(
        "DELETE FROM edge_attachment WHERE NOT EXISTS "
        "(SELECT 1 FROM attachment WHERE digest = edge_attachment.digest)"
    )


def keep(connection: Connection, attachment: Attachment) -> None:
    row = attachment.digest, attachment.content_type, connection.now(), attachment.data
    work.write_rows(connection, {"attach": [row]})
