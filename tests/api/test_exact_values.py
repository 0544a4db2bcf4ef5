"""A value keeps its identity through routes, workers, the command line and either store."""

import json

import pytest
from click.testing import CliRunner

from bpmn_iot import RemoteEngine
from bpmn_iot.cli import main
from bpmn_iot.connectors import Device
from bpmn_iot.readings import read_rows
from support.pipelines import chain
from support.served import KEYED_MESSAGE, catching, refused, working
from support.servers import LocalServer, wait_until

LONG = {"counter": 2**64 - 1, "id": 10**20 - 1, "deep": [{"debt": -(10**30) - 1}]}


def test_long_numbers_reach_a_worker_and_come_back_exact(store_location):
    with LocalServer(store_location) as server:
        server.deploy(working())
        instance = server.start(**LONG)
        wanted = {"types": ["step"], "worker": "w"}
        (job,) = wait_until(lambda: server.client.post("jobs", "fetch", **wanted)["items"])
        assert job["variables"] == LONG
        with refused(400, "invalid-variables", "at uuid has 39 digits"):
            server.client.post("jobs", job["id"], "complete", variables={"uuid": 2**128 - 1})
        server.client.post("jobs", job["id"], "complete", variables={"next": 10**20 + 1})
        assert server.await_state(instance)["variables"] == LONG | {"next": 10**20 + 1}


def test_camundas_clients_get_a_number_beyond_long_as_text(tmp_path):
    with LocalServer(tmp_path / "state.db") as server:
        server.deploy(working())
        server.start(**LONG)
        fetch = {
            "workerId": "w",
            "maxTasks": 1,
            "topics": [{"topicName": "step", "lockDuration": 9000}],
        }
        route = "/engine-rest/external-task/fetchAndLock"
        (task,) = wait_until(lambda: server.http.post(route, json=fetch).json)
    counter = task["variables"]["counter"]
    assert (counter["type"], counter["value"]) == ("String", str(2**64 - 1))


@pytest.mark.parametrize(("code", "other"), [("1.10", "1.1"), ("12E3", "12000"), ("0042", "42")])
def test_codes_on_the_command_line_are_different_keys(server, code, other):
    def command(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--server", server.url, "--json"])
        return json.loads(result.stdout)

    server.deploy(catching(KEYED_MESSAGE))
    first, second = (
        command("instance", "start", "p", f"tower={each}")["id"] for each in (other, code)
    )
    command("message", "go", "--key", code)
    server.await_state(second)
    assert server.instance(first)["state"] == "RUNNING"


def test_a_code_from_a_file_is_still_that_code_after_the_python_client(server, tmp_path):
    (tmp_path / "towers.csv").write_text("tower\n1.1\n1.10\n")
    server.deploy(catching(KEYED_MESSAGE))
    with RemoteEngine(server.url) as remote:
        first, second = (remote.start("p", row) for row in read_rows(tmp_path / "towers.csv"))
        remote.publish("go", "1.10")
    server.await_state(second)
    assert server.instance(first)["state"] == "RUNNING"


def test_a_pushed_nan_costs_its_field_and_is_counted(tmp_path):
    with LocalServer(tmp_path / "state.db", devices={"d": Device("d", "push:")}) as server:
        server.deploy(chain(time=None))
        data = '[{"rh": NaN, "id": 18446744073709551617}, {"rh": 5}]'
        assert server.http.post("/api/v1/devices/d/readings", data=data).status_code < 300
        wait_until(lambda: server.client.get("pipelines", "p")["emitted"] == 2)
        shown = server.client.get("pipelines", "p")
    records = [each["record"] for each in shown["operators"][-1]["recent"]]
    assert (shown["errors"], records) == (1, [{"rh": None, "id": 2**64 + 1}, {"rh": 5}])
