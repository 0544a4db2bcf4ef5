"""An edge's two threads: one pushes the outbox up, the other polls for what comes down.

The poll is also its heartbeat. It begins only once a push has shown that both sides remember the
same past, so that an older copy of the store takes no parcel.
"""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from bpmn_iot.clock import Clock
from bpmn_iot.cluster.server import Settings
from bpmn_iot.connectors import Attachment
from bpmn_iot.edge import arrivals, attachments, backlog, mirror, outbox, upload, wire
from bpmn_iot.edge.database import EdgeDatabase
from bpmn_iot.edge.dialer import LINK_DOWN, Dialer
from bpmn_iot.store import (
    edge_copy,
    edges,
    losses,
    nodes,
    queued,
    uplink,
)
from bpmn_iot.store.database import StoreError
from bpmn_iot.store.deployments import Catalogs
from bpmn_iot.streams.server import device_states
from bpmn_iot.threads import EssentialThread
from bpmn_iot_deployer.package import unpack
from bpmn_iot_engine.errors import Rejected
from bpmn_iot_engine.problems import ModelError

log = logging.getLogger(__name__)

POLLS_PER_TIMEOUT = 3
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0
LOOSE_ENDS_INTERVAL = 0.5
_EXPECTED = (Rejected, StoreError, ModelError)


@dataclass(frozen=True, slots=True)
class LinkState:
    connected: bool
    upstream: str
    # The code and the words of what keeps it from connecting or relaying.
    code: str | None
    problem: str | None
    last_contact: float | None
    backlog_bytes: int
    max_backlog_bytes: int
    oldest: float | None
    halted: bool
    clock_lag: float


class Link:
    def __init__(self, settings: Settings, catalogs: Catalogs, machine: Clock) -> None:
        self._catalogs, self._name = catalogs, settings.name
        self._wait = min(settings.heartbeat_timeout / POLLS_PER_TIMEOUT, wire.LONGEST_POLL)
        self._upstream = (self._name, settings.upstream, settings.upstream_token)
        self._up, self._down = Dialer(*self._upstream), Dialer(*self._upstream)
        self.database = EdgeDatabase(
            settings.store, self._name, machine, settings.max_backlog_bytes
        )
        self._stopping, self._verified = threading.Event(), threading.Event()
        self._problems: dict[str, tuple[str, str]] = {}
        self._last_contact: float | None = None
        # What the engine was last told of the link.
        self._online, self._telling = False, threading.Lock()
        self._timing = threading.Lock()
        self._budget, self._tidied = wire.BATCH_BYTES, 0.0
        # The fragments that are being taken over, and how far that has come.
        self._takeover: tuple[list[int], str] | None = None
        self._archives: dict[int, bytes] = {}
        self._reported: set[wire.LossRow] = set()

    def start(self) -> None:
        for name, step, dialer in (
            ("push", self._push, self._up),
            ("poll", self._poll, self._down),
        ):
            arguments = (name, step, dialer)
            EssentialThread(target=self._repeat, args=arguments, name=name, daemon=True).start()

    def stop(self) -> None:
        """A call under way is not waited for. Its thread ends when it finds the store closed."""
        self._stopping.set()
        self.database.outgoing.set()

    @property
    def connected(self) -> bool:
        return self._last_contact is not None and not self._problems

    def state(self) -> LinkState:
        with self.database.snapshot() as connection:
            link = uplink.read(connection)
            times = edges.oldest_unrelayed(connection), queued.waiting_since(connection)
        # A refusal says more than the silence that the other thread last met.
        problems = sorted(self._problems.values(), key=lambda each: each[0] == LINK_DOWN)
        code, problem = problems[0] if problems else (None, None)
        return LinkState(
            self.connected,
            self._down.url,
            code,
            problem or link.halted,
            self._last_contact,
            link.backlog + link.queued,
            self.database.max_backlog_bytes,
            min(filter(None, times), default=None),
            bool(link.halted),
            self.database.clock.lag,
        )

    def _repeat(self, name: str, step: Callable[[], None], dialer: Dialer) -> None:
        pause = FIRST_PAUSE
        while not self._stopping.is_set():
            try:
                step()
                pause = FIRST_PAUSE
            except Exception as error:
                if not self._stopping.is_set():
                    self._failed(name, error)
                # Spread out, since a cluster's edges all lose it at the same moment.
                self._stopping.wait(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, self._wait, LONGEST_PAUSE)
        dialer.close()

    def _failed(self, name: str, error: Exception) -> None:
        code = error.code if isinstance(error, Rejected) else "edge-fault"
        if code not in (known for known, _ in [*self._problems.values()]):
            log.warning("No link: %s", error, exc_info=not isinstance(error, _EXPECTED))
        self._problems[name] = (code, str(error))
        with suppress(StoreError):
            self._tell_engine()
            self._keep_machine_time()
        if code in (wire.REMOVED, *wire.ESTRANGED):
            # The poll rests from here on, so what it has last met would soon be out of date.
            self._problems = {name: (code, str(error))}
            self._verified.clear()
        if code == wire.REMOVED:
            with suppress(StoreError):
                self._halt(str(error))

    def _succeeded(self, name: str, dialer: Dialer) -> None:
        was_connected = self.connected
        self._problems.pop(name, None)
        self._last_contact = self.database.clock.now()
        if self.connected and not was_connected:
            log.info("Connected to %s", dialer.url)
        self._tell_engine()

    def _tell_engine(self) -> None:
        """Records leave their lanes only while the link is up."""
        with self._telling:
            if (online := self.connected) != self._online:
                with self.database.write() as connection:
                    backlog.set_online(connection, online)
                self._online = online

    def _halt(self, reason: str | None) -> None:
        with self.database.read() as connection:
            if connection.rows("SELECT halted FROM uplink") == [(reason,)]:
                return
        with self.database.write() as connection:
            mirror.halt(connection, reason)

    def fetch_attachment(self, digest: str) -> Attachment:
        """From the cluster. Any thread may call it."""
        if not self.connected:
            why = self.state().problem or "The edge has yet to connect."
            raise attachments.out_of_reach(digest, why)
        with closing(Dialer(*self._upstream)) as dialer:
            return attachments.fetch(self.database, dialer, digest)

    def _push(self) -> None:
        try:
            self._push_once()
        except Rejected as refusal:
            if refusal.code not in wire.ESTRANGED:
                raise
            self._verified.clear()
            upload.ask_to_rejoin(self.database, self._catalogs, self._up)

    def _push_once(self) -> None:
        database, alone = self.database, not self._verified.is_set()
        database.outgoing.clear()
        upload.go_on(database, self._catalogs)
        self._tie_loose_ends()
        with database.snapshot() as connection:
            identity = self.database.identity(connection)
            legs = [] if alone else outbox.next_legs(connection, self._name, self._budget)
        if identity["cluster"] is None:
            self._verified.set()
        if identity["cluster"] is None or not (legs or alone):
            self._problems.pop("push", None)
            database.outgoing.wait(LOOSE_ENDS_INTERVAL)
            return
        # Halved first, so that a slow link comes to a size that it can carry in time.
        budget, self._budget = self._budget, max(self._budget // 2, outbox.PIECE_BYTES)
        began = time.monotonic()
        receipt = self._up.call("push", wire.Push(legs, alone, **identity), wire.Receipt)
        if alone:
            self._keep_time(receipt.time, time.monotonic() - began)
        self._budget = min(2 * budget, wire.BATCH_BYTES)
        with database.update() as connection:
            outbox.confirm(connection, self._name, receipt.marks)
            has_work = backlog.enforce(connection, database.max_backlog_bytes)
        for reason in receipt.passed_over:
            log.warning("The cluster has passed over some of what was relayed: %s", reason)
        self._succeeded("push", self._up)
        if alone:
            self._verified.set()
        # Timers and device calls may have been waiting for room.
        if has_work or identity["backlog"] >= database.max_backlog_bytes:
            database.news.announce()

    def _tie_loose_ends(self) -> None:
        if not self.connected or time.monotonic() - self._tidied < LOOSE_ENDS_INTERVAL:
            return
        with self.database.read() as connection:
            is_behind = uplink.read(connection).backlog > wire.BATCH_BYTES
            if is_behind or not outbox.has_loose_ends(connection):
                return
        with self.database.update() as connection:
            outbox.tie_loose_ends(connection)
        self._tidied = time.monotonic()

    def _poll(self) -> None:
        if not self._verified.wait(LOOSE_ENDS_INTERVAL):
            return
        database = self.database
        with database.snapshot() as connection:
            identity, visitors = self.database.identity(connection), arrivals.questions(connection)
            node = nodes.find(connection, self._name)
            devices = device_states(connection)[self._name]
            ((view,),) = connection.rows("SELECT view FROM uplink")
            running, awaited = mirror.hosted(connection, True), mirror.hosted(connection, False)
            borrowed: dict[str, int] = dict(connection.rows("SELECT job, attempt FROM borrowed"))
            totals = losses.own(connection)
        # After a failed call it reports them all, since the cluster may have been restored.
        reported, self._reported = self._reported.intersection(totals), set()
        lost = [each for each in totals if each not in reported][: wire.MAX_ITEMS]
        is_idle = not (awaited or len(visitors) == wire.MAX_ITEMS or "poll" in self._problems)
        wait = self._wait if is_idle and self._last_contact else 0
        poll = wire.Poll(node, devices, view, running, borrowed, visitors, wait, lost, **identity)
        began = time.monotonic()
        delivery = self._down.call("poll", poll, wire.Delivery, wait)
        self._reported = reported.union(lost)
        if not self._verified.is_set():
            return
        self._keep_time(delivery.time, time.monotonic() - began - delivery.held)
        self._halt(None)
        if delivery or visitors or identity["cluster"] is None:
            self._take(delivery, visitors, identity)
        if awaited:
            self._take_over()
        self._succeeded("poll", self._down)

    def _keep_time(self, sent: float, under_way: float) -> None:
        clock = self.database.clock
        with self._timing:
            if (step := clock.error(sent, max(under_way, 0))) or clock.restarts:
                self.database.set_clock(step, self._catalogs, is_confirmed=True)
        if step:
            log.warning("This edge's time was %.1f s off, and follows the cluster's", -step)

    def _keep_machine_time(self) -> None:
        """Without a link, the machine may learn the time first, as from a local time server."""
        with self._timing:
            if step := self.database.clock.error_by_machine():
                self.database.set_clock(step, self._catalogs, is_confirmed=False)
                log.warning("This edge's time was %.1f s off, and follows its machine's", -step)

    def _take(self, delivery: wire.Delivery, visitors: list[str], identity: dict[str, Any]) -> None:
        parcel = delivery.parcel
        if parcel and parcel.view:
            self._fetch_packages(parcel.view, identity)
        with self.database.read() as connection:
            # Only this thread changes what is deployed here.
            _, catalog = self._catalogs.current(connection)
        with self.database.write() as connection:
            if uplink.read(connection).store != identity["store"]:
                # It was under way while the edge rejoined.
                return
            edge_copy.set_cluster(connection, delivery.cluster)
            taken = arrivals.Arrivals(connection, catalog)
            if parcel and parcel.view:
                mirror.apply(connection, self._name, catalog, parcel.view, self._archives)
            if parcel:
                taken.take_parcel(parcel)
            taken.take_jobs(delivery)
            taken.take_endings(visitors, delivery)
            taken.write()
        self._archives = {}
        self.database.outgoing.set()

    def _fetch_packages(self, view: wire.View, identity: dict[str, Any]) -> None:
        with self.database.read() as connection:
            missing = mirror.missing_packages(connection, view)
        while missing := [each for each in missing if each not in self._archives]:
            asked = wire.AskPackages(missing[: wire.MAX_ITEMS], **identity)
            archives = self._down.call("packages", asked, wire.Packages).archives
            if not archives.keys() & missing:
                raise wire.damaged("the packages are missing")
            for archive in archives.values():
                # One that this release cannot read must not get into the catalog.
                unpack(archive, trusted=True)
            self._archives |= archives

    def _take_over(self) -> None:
        """One page, so that the heartbeats go on."""
        with self.database.read() as connection:
            identity, awaited = self.database.identity(connection), mirror.hosted(connection, False)
            _, catalog = self._catalogs.current(connection)
        if not awaited:
            return
        if not self._takeover or not set(self._takeover[0]) <= set(awaited):
            self._takeover = (awaited[: wire.MAX_ITEMS], "")
        addresses, after = self._takeover
        page = self._down.call("states", wire.AskStates(addresses, after, **identity), wire.States)
        with self.database.write() as connection:
            taken = arrivals.Arrivals(connection, catalog)
            taken.take_over(addresses, page)
            taken.write()
        self._takeover = None if page.following is None else (addresses, page.following)
