"""What a cluster forgets once it is old, and what it must not."""

import time
from types import SimpleNamespace

import pytest

from bpmn_iot.clock import VirtualClock
from bpmn_iot.cluster import janitor
from bpmn_iot.cluster.janitor import Janitor
from bpmn_iot.service import commands
from bpmn_iot.store import retention, set_aside, work
from edge.sites import Site, only_job, rows, split
from support.laned import flows, node
from support.served import application, refused, relay, timer, working
from support.servers import Cluster, LocalServer, wait_until

DAY = 24 * 3600


def sweep(server, before=None):
    """As if a day had passed since then, and a day were kept."""
    Janitor(server.server.database, VirtualClock((before or time.time()) + DAY), DAY).sweep()


def ids(server):
    return {each["id"] for each in server.items("instances")}


def test_finished_instances_leave_no_row_behind(store_location, monkeypatch):
    monkeypatch.setattr(retention, "INSTANCES_PER_COMMIT", 3)
    monkeypatch.setattr(retention, "STEPS_PER_COMMIT", 2)
    with LocalServer(store_location) as server:
        server.deploy(relay("PT0S"))
        server.deploy(working(process="work"))
        with server.server.database.read() as connection:
            tables = connection.tables().keys() - {"audit"}
        at_first = {table: rows(server, table) for table in tables}
        for instance in [server.start() for _ in range(7)]:
            server.await_state(instance)
        for force in (False, True):
            server.client.post("instances", server.start("work"), "cancel", force=force)
        sweep(server)
        assert {table: rows(server, table) for table in tables} == at_first


def test_age_counts_from_the_end_and_what_runs_stays_whole(store_location):
    with LocalServer(store_location) as server:
        server.deploy(working())
        early, late, running = (server.start() for _ in range(3))
        unstarted = server.client.post("instances", process="p", start=False)["id"]
        server.client.post("jobs", only_job(server, early), "complete")
        between = time.time()
        server.client.post("jobs", only_job(server, late), "complete")
        sweep(server, between)
        assert ids(server) == {late, running, unstarted}
        assert server.instance(late)["completed"] == ["start", "step", "end"]
        with refused(404, "instance-not-found"):
            server.instance(early)
        sweep(server)
        server.client.post("jobs", only_job(server, running), "complete")
        assert server.instance(running)["completed"] == ["start", "step", "end"]


def test_a_step_of_the_clock_makes_nothing_old(store_location, monkeypatch, caplog):
    def after(seconds):
        clock.advance(seconds)
        steady.advance(seconds)
        sweeper.sweep()
        return ids(server)

    clock, steady = VirtualClock(time.time()), VirtualClock()
    monkeypatch.setattr(janitor, "ticks", steady.now)
    with LocalServer(store_location, clock=clock) as server:
        sweeper = Janitor(server.server.database, clock, DAY)
        server.deploy(split("start end", ""))
        early = server.start()
        assert after(DAY / 2) == {early}
        late = server.start()
        clock.advance(3650 * DAY)
        assert after(DAY / 2 - 1) == {early, late}
        assert after(2) == {late}
        last = server.start()
        assert after(DAY / 2) == {last}
        assert after(DAY / 2 + 1) == set()
    assert caplog.text.count("set 315360000 s forward") == 1


def test_a_start_on_a_clock_that_is_far_ahead_makes_nothing_old(store_location, monkeypatch):
    def after_restart(running):
        with LocalServer(store_location, clock=clock, retention=24) as server:
            clock.advance(running)
            steady.advance(running)
            server.server.janitor.sweep()
            return ids(server)

    clock, steady = VirtualClock(time.time()), VirtualClock()
    monkeypatch.setattr(janitor, "ticks", steady.now)
    with LocalServer(store_location, clock=clock, retention=24) as server:
        server.deploy(split("start end", ""))
        instance = server.await_state(server.start())["id"]
    clock.advance(3650 * DAY)
    assert after_restart(0) == after_restart(DAY / 2) == after_restart(DAY / 2 - 1) == {instance}
    assert after_restart(2) == set()


def test_ordinary_downtime_counts_toward_retention(tmp_path):
    clock = VirtualClock(time.time())
    with LocalServer(tmp_path / "state.db", clock=clock, retention=24) as server:
        server.deploy(split("start end", ""))
        server.await_state(server.start())
    for left in (1, 0):
        clock.advance(DAY * 0.6)
        with LocalServer(tmp_path / "state.db", clock=clock, retention=24) as server:
            server.server.janitor.sweep()
            assert len(ids(server)) == left


def test_instances_go_although_the_clock_was_once_far_ahead(store_location):
    offset = 3650 * DAY
    clock = SimpleNamespace(now=lambda: time.time() + offset)
    with LocalServer(store_location, clock=clock) as server:
        server.deploy(working())
        running = server.start()
        offset = 0
        server.client.post("jobs", only_job(server, server.start()), "complete")
        sweep(server)
        assert ids(server) == {running}


def test_one_sweep_removes_more_attachments_than_one_commit_does(store_location, monkeypatch):
    monkeypatch.setattr(retention, "ATTACHMENTS_PER_COMMIT", 2)
    digests = [f"{number:064x}" for number in range(7)]
    with LocalServer(store_location) as server:
        server.deploy(working())
        server.deploy(working(process="unplaced", requires="gpu"))
        server.start(pictures=digests[:2])
        monkeypatch.setattr(commands, "REPLY_TIMEOUT", 0)
        path = f"/api/v1/instances/{server.start('unplaced')}/variables"
        assert server.http.patch(path, json={"variables": {"a": digests[2]}}).status_code == 202
        with server.server.database.update() as connection:
            for created, digest in enumerate(digests):
                sql = "INSERT INTO attachment VALUES (?, 'image/png', ?, ?)"
                connection.rows(sql, (digest, created, b""))
        sweep(server)
        with server.server.database.read() as connection:
            left = connection.rows("SELECT digest FROM attachment ORDER BY 1")
        assert [each for (each,) in left] == digests[:3]


def test_what_was_set_aside_is_counted_and_bounded(store_location, monkeypatch, caplog):
    def kept():
        with server.server.database.read() as connection:
            return [body for (body,) in connection.rows("SELECT body FROM set_aside ORDER BY id")]

    monkeypatch.setattr(set_aside, "MAX_KEPT", 2)
    with LocalServer(store_location) as server:
        began, damaged = time.time(), [b"one", b"two", b"three"]
        with server.server.database.write() as connection:
            work.write_rows(connection, {"send": [(-1, 1, body, None) for body in damaged]})
        wait_until(lambda: kept() == damaged)
        assert "\nbpmn_iot_set_aside 3.0\n" in server.http.get("/metrics").text
        sweep(server, began - 1)
        assert kept() == damaged[1:] and "the oldest 1 rows were removed" in caplog.text
        sweep(server)
        assert kept() == [] and rows(server, "inbox") == 0


def test_a_server_sweeps_by_itself_as_its_option_says(tmp_path):
    with Cluster(tmp_path) as cluster:
        (server,) = cluster.start("a", options=["--retention", 2 / 3600])
        server.deploy(split("start end", ""))
        began = time.time()
        assert server.client.post("instances", process="p")["state"] == "COMPLETED"
        wait_until(lambda: not ids(server), "it is removed", seconds=20)
        assert time.time() - began > 2


def test_a_loop_keeps_its_newest_steps(store_location, monkeypatch):
    monkeypatch.setattr(retention, "STEPS_KEPT_WHILE_RUNNING", 3)
    tick = node("intermediateCatchEvent", "tick", timer("PT0.001S"))
    with LocalServer(store_location) as server:
        server.deploy(application(node("startEvent", "start"), tick, flows("start tick tick")))
        began, loop = time.time(), server.start()
        wait_until(lambda: rows(server, "history") > 8)
        server.client.post("instances", loop, "suspend")
        whole = server.items("instances", loop, "history")
        sweep(server, began)
        assert server.items("instances", loop, "history") == whole
        sweep(server)
        rest = server.items("instances", loop, "history")
        assert rows(server, "history") == 3 and rest == whole[-len(rest) :]
        server.client.post("instances", loop, "resume")
        wait_until(lambda: rows(server, "history") > 5, "it goes on")


def test_an_instance_stays_for_as_long_as_its_start_can_be_repeated(store_location):
    with LocalServer(store_location) as server:
        server.deploy(split("start end", ""))
        server.start()
        first = server.client.post("instances", process="p", idempotencyKey="k")
        sweep(server)
        assert ids(server) == {first["id"]}
        again = server.client.post("instances", process="p", idempotencyKey="k")
        assert again == first | {"isNew": False}


def test_instances_wait_for_an_edge_that_has_a_part_in_them(tmp_path, store_location):
    with Site(tmp_path, store_location) as site:
        cloud, edge = site.join(split("start job end", "job"), split("start end", "", process="q"))
        forced = cloud.start()
        job = only_job(edge, forced)
        site.cut(noticed=True)
        edge.client.post("jobs", job, "complete")
        cloud.client.post("instances", forced, "cancel", force=True)
        cloud.start("q")
        sweep(cloud)
        assert ids(cloud) == {forced}
        site.settle()
        edge.await_state(forced, "CANCEL")
        assert cloud.instance(forced)["state"] == "CANCEL"
        wait_until(lambda: sweep(cloud) or not ids(cloud), "it is removed")
        assert [rows(cloud, each) for each in ("state", "history", "abandoned")] == [0, 0, 0]


@pytest.mark.parametrize("is_undeployed", [False, True])
def test_a_completed_instance_waits_for_its_edge_too(tmp_path, is_undeployed):
    with Site(tmp_path, tmp_path / "cloud.db") as site:
        cloud, _ = site.join(split("start read end", "read"))
        instance = cloud.await_state(cloud.start())["id"]
        site.cut(noticed=True)
        if is_undeployed:
            cloud.client.delete("deployments", "p", force=True)
            wait_until(lambda: not cloud.placement(), "its fragments have gone")
        sweep(cloud)
        assert ids(cloud) == {instance}
        site.settle()
        wait_until(lambda: sweep(cloud) or not ids(cloud), "it is removed")
