"""A full disk, as a limit on the size of a process's files: it needs no root, and can be lifted."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from bpmn_iot import Engine, StoreError, VirtualClock
from bpmn_iot.store import transfer
from bpmn_iot.store.checkpoints import Checkpoints
from bpmn_iot.store.sqlite import SqliteDatabase
from support.pipelines import package
from support.served import refused, relay, working
from support.servers import Cluster, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's prlimit.")

ADVICE = "Check that its disk has room"


@contextmanager
def full(pid, at=1):
    """No file can be written from byte `at` on."""
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (at, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def test_a_server_refuses_writes_answers_reads_and_carries_on_once_there_is_room(tmp_path):
    with Cluster(tmp_path, heartbeat_timeout=1) as cluster:
        (server,) = cluster.start("a")
        server.deploy(working())
        server.deploy(relay("PT0.5S", process="timed"))
        kept, timed = server.start(), server.start("timed")
        job = server.instance(kept)["jobs"][0]["id"]
        with full(server.process.pid):
            for attempt in (
                server.start,
                lambda: server.client.post("jobs", job, "complete"),
                lambda: server.deploy(working(process="other")),
            ):
                with refused(503, "store-unavailable", ADVICE):
                    attempt()
            assert server.instance(kept)["state"] == "RUNNING"
            alarm = 'bpmn_iot_node_unavailable{node="a"} 1.0'
            wait_until(lambda: alarm in requests.get(f"{server.url}/metrics").text, "it shows")
            command = [sys.executable, "-m", "bpmn_iot", "instance", "cancel", kept]
            done = subprocess.run(
                [*command, "--server", server.url], capture_output=True, text=True
            )
            assert (done.returncode, ADVICE in done.stderr) == (1, True), done.stderr
        wait_until(lambda: server.client.post("jobs", job, "complete"))
        server.await_state(kept)
        assert server.await_state(timed)["completed"].count("pause") == 1
        assert {each["id"] for each in server.items("instances")} == {kept, timed}
        assert "Traceback" not in server.log


def fill(store):
    """In a process of its own, since the limit would also hit the test runner's files."""
    with Engine(store, VirtualClock()) as engine:
        engine.deploy(package(working()))
        started = []
        with full(0, at=2**20), pytest.raises(StoreError, match=ADVICE):
            for _ in range(1000):
                started.append(engine.start("p", {"text": "x" * 20_000}).id)
        assert started and [each.id for each in engine.instances()] == started
        started.append(engine.start("p").id)
        print(*started)


def test_an_engine_keeps_exactly_what_it_acknowledged_while_the_disk_filled_up(tmp_path):
    store = tmp_path / "state.db"
    done = subprocess.run([sys.executable, "-m", "faults.test_disk", store], **in_tests())
    assert done.returncode == 0, done.stderr
    with Engine(store, VirtualClock()) as engine:
        assert [each.id for each in engine.instances()] == done.stdout.split()
        for instance in engine.instances():
            engine.complete(instance.jobs[0].id)
            assert instance.state == "COMPLETED"


def test_a_backup_that_does_not_fit_says_so_and_leaves_no_file(tmp_path):
    with Engine(store := tmp_path / "state.db") as engine:
        engine.deploy(package(working()))
        engine.start("p", {"text": "x" * 2**21})
    done = subprocess.run(
        [sys.executable, "-m", "bpmn_iot", "store", "backup", store, tmp_path / "copy.db"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
        **in_tests(),
    )
    assert done.returncode == 1 and ADVICE in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.glob("*copy*"))


def test_a_backup_that_fits_only_into_its_log_is_not_called_done(tmp_path, monkeypatch):
    def close_on_a_full_disk(database, close=SqliteDatabase.close):
        with full(0, at=20_000):
            close(database)

    with Engine(store := tmp_path / "state.db") as engine:
        engine.deploy(package(working()))
    monkeypatch.setattr(Checkpoints, "make", lambda _: False)
    monkeypatch.setattr(SqliteDatabase, "close", close_on_a_full_disk)
    with pytest.raises(StoreError, match=f"{ADVICE} for twice the store's size"):
        transfer.backup(str(store), str(tmp_path / "copy.db"))
    assert not list(tmp_path.glob("*copy*"))


def in_tests():
    return {"cwd": Path(__file__).parents[1], "capture_output": True, "text": True}


if __name__ == "__main__":
    fill(sys.argv[1])
