"""Finds out whether a store takes writes, by making one."""

import random

from bpmn_iot.store.database import Database

# Far more than a heartbeat, which may still fit on a disk that has no room for real work.
PROBE_BYTES = 256 * 2**10


def try_write(database: Database, node: str) -> None:
    """Raises `StoreError` if it takes none.

    The row passes for a reply, so it expires if it is left behind. It takes two commits, since a
    database need not write what the same transaction deletes, and it cannot be compressed.
    """
    name = f"probe/{node}"
    with database.update() as connection:
        connection.rows(
            "INSERT INTO reply (id, created, body) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            (name, connection.now(), random.randbytes(PROBE_BYTES)),
        )
    with database.update() as connection:
        connection.rows("DELETE FROM reply WHERE id = ?", (name,))
