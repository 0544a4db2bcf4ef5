"""A reading's own time is never replaced by the present, and an unknown age is not good."""

import pytest

from bpmn_iot.connectors import Device, Payload, SensorCall, SensorError, Sensors
from bpmn_iot.connectors.envelope import decode
from bpmn_iot_engine.model import SensorTask
from support.devices import body
from support.pipelines import deployed, flows, iot
from support.snippets import element, model

NOW, DAY = 1_700_000_000, 86_400
JSON = "application/json"


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("spelt", [int, str])
def test_a_count_since_1970_is_the_readings_time_in_any_unit(bench, per_second, spelt):
    fresh, old = (spelt((NOW - age) * per_second) for age in (20, DAY))
    envelope = bench.read({"value": 1, "time": fresh}, max_age=60).envelope
    assert (envelope["time"], envelope["quality"]) == ("2023-11-14T22:13:00.000Z", "good")
    assert bench.error({"value": 1, "time": old}, max_age=60).code == "sensor-stale"


def test_an_object_without_a_value_has_its_own_time_too(bench):
    assert bench.error({"temp": 1, "time": NOW - DAY}, max_age=60).code == "sensor-stale"


@pytest.mark.parametrize("time", ["yesterday", "", 4711, [2023, 11, 14]])
def test_a_time_that_cannot_be_read_fails_max_age_and_is_otherwise_uncertain(bench, time):
    reply = {"value": 1, "time": time, "quality": "good"}
    error = bench.error(reply, max_age=60)
    assert error.code == "sensor-stale" and "cannot be read" in str(error)
    envelope = bench.read(reply).envelope
    assert (envelope["time"], envelope["quality"]) == (None, "uncertain")


def test_a_local_time_is_read_by_the_tasks_zone_and_format():
    settings = {
        "type": "level",
        "device": "d",
        "zone": "Asia/Tokyo",
        "timeFormat": "%d.%m.%Y %H:%M",
    }
    task = element("serviceTask", iot("sensorTask", **settings))
    with deployed(model(element("startEvent", id="s") + task + flows("s t"))) as engine:
        engine.stub("t", {"value": 1, "time": "15.11.2023 07:13"})
        assert engine.start("p").variables["t"]["time"] == "2023-11-14T22:13:00.000Z"


@pytest.mark.parametrize(
    ("data", "quality"),
    [
        (b"5", "uncertain"),
        (b'{"value": 5, "quality": "bad"}', "bad"),
        (b'{"value": 5, "time": 1600000000}', "good"),
    ],
)
def test_a_retained_value_is_good_only_if_it_says_when_it_was_measured(data, quality):
    reading = decode(SensorTask("s", "level"), Payload(data, JSON, retained=True), NOW)
    assert reading.envelope["quality"] == quality


def test_a_files_last_row_is_uncertain_and_its_nan_is_counted(tmp_path):
    sensors = Sensors({"d": Device("d", (tmp_path / "r.csv").as_uri())}, None, lambda: NOW)

    def last_row(text):
        (tmp_path / "r.csv").write_text(f"value,rh\n1,2\n{text}\n")
        return sensors.read(SensorCall(SensorTask("s", "level", device="d"), "t", {}, "k")).envelope

    envelope = last_row("3,NaN")
    assert (envelope["quality"], envelope["extra"]) == ("uncertain", {"rh": None})
    assert sensors.states()[0].dropped == 1
    with pytest.raises(SensorError, match="finite"):
        last_row("NaN,3")


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [("0042", None, "0042"), ("12E3", None, "12E3"), ("0042", "number", 42), ("21.50", None, 21.5)],
)
def test_a_code_in_plain_text_is_text_unless_a_number_is_expected(bench, text, kind, value):
    assert bench.read(body(text), output_type=kind).envelope["value"] == value
