"""An edge's own store: a SQLite file whose batches also fill the outbox."""

import secrets
import threading

from bpmn_iot.clock import Clock
from bpmn_iot.edge import backlog, mirror, outbox
from bpmn_iot.edge.clock import EdgeClock
from bpmn_iot.store import is_file, uplink, work
from bpmn_iot.store.database import Connection, StoreError
from bpmn_iot.store.sqlite import SqliteDatabase
from bpmn_iot_engine.errors import Conflict, Rejected
from bpmn_iot_engine.router import ROUTERS


class EdgeDatabase(SqliteDatabase):
    def __init__(self, path: str, edge: str, machine: Clock, max_backlog_bytes: int) -> None:
        if not is_file(path):
            raise StoreError("An edge's --store is a SQLite file of its own, not a URL.")
        self.edge, self.clock, self.max_backlog_bytes = edge, EdgeClock(machine), max_backlog_bytes
        # Set when there may be something to relay.
        self.outgoing = threading.Event()
        super().__init__(path, self.clock.now)
        try:
            with self.write() as connection:
                self._claim(connection)
                mirror.grant_leases(connection)
                backlog.set_online(connection, False)
                backlog.enforce(connection, max_backlog_bytes)
        except BaseException:
            self.close()
            raise

    def _claim(self, connection: Connection) -> None:
        for name, last, lag in connection.rows("SELECT name, time, lag FROM uplink"):
            if name != self.edge:
                message = f"The store {self.name} is that of the edge {name!r}."
                raise StoreError(f"{message} Give --name {name}, or another --store.")
            self.clock.resume(last, lag)
            return
        if connection.rows("SELECT 1 FROM deployment UNION ALL SELECT 1 FROM node LIMIT 1"):
            message = f"The store {self.name} is a cluster's. An edge needs a --store of its own."
            raise StoreError(message)
        sql = "INSERT INTO uplink (name, store) VALUES (?, ?)"
        connection.rows(sql, (self.edge, secrets.token_hex(16)))
        sql = "UPDATE fragment SET node = ? WHERE address >= ? AND address < 0"
        connection.rows(sql, (self.edge, -ROUTERS))

    def commit(self, changes: work.Changes, fence: work.Fence) -> None:
        super().commit(changes, fence)
        self.outgoing.set()

    def write_batch(self, connection: Connection, changes: work.Changes) -> None:
        outbox.write_batch(connection, changes)
        backlog.enforce(connection, self.max_backlog_bytes)
        self.note_time(connection)

    def note_time(self, connection: Connection) -> None:
        connection.rows("UPDATE uplink SET time = ?, lag = ?", (self.clock.now(), self.clock.lag))

    def refusal(self, connection: Connection) -> Rejected | None:
        """Why the edge takes on no new work at all just now, not even its own."""
        link, limit = uplink.read(connection), self.max_backlog_bytes
        if link.halted:
            return Conflict("edge-halted", link.halted)
        if link.backlog < limit + backlog.reserve(limit):
            return None
        return backlog.refusal(link, limit, "work, for which its reserve is used up as well,")

    def crossing_refusal(self, connection: Connection) -> Rejected | None:
        """Why it starts nothing just now that can cross the link."""
        link, limit = uplink.read(connection), self.max_backlog_bytes
        what = "work that can cross the link"
        return backlog.refusal(link, limit, what) if link.backlog >= limit else None
