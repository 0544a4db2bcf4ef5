"""OPC UA's types, statuses and times."""

from datetime import UTC, datetime, timedelta
from math import nan
from uuid import UUID

import pytest
from asyncua import ua

from bpmn_iot.connectors import ConnectionFailed
from support.opcua_plant import OpcUaPlant

T, CODES, IDS = ua.VariantType, ua.StatusCodes, ua.ObjectIds
NO_TIME = datetime(1601, 1, 1, tzinfo=UTC)
MONDAY = datetime(2026, 3, 2, 6, 30, tzinfo=UTC)


@pytest.fixture(scope="module")
def plant():
    with OpcUaPlant() as plant:
        yield plant


@pytest.fixture
def tap(plant, connect):
    return connect(plant.address)


@pytest.mark.parametrize(
    ("kind", "before", "value"),
    [
        (T.Int64, 0, -(2**63) + 1),
        (T.UInt64, 0, 2**64 - 1),
        (T.Float, 0.0, 3.4028234663852886e38),
        (T.DateTime, NO_TIME, MONDAY.replace(microsecond=123_456)),
        (T.DateTime, [], [MONDAY, NO_TIME]),
        (T.Guid, UUID(int=0), UUID(int=7)),
        (T.ByteString, b"", b"\0\xff"),
        (T.XmlElement, ua.XmlElement(""), ua.XmlElement("<a/>")),
        (T.NodeId, ua.NodeId(), ua.NodeId("Pump", 2)),
        (T.StatusCode, ua.StatusCode(), ua.StatusCode(CODES.BadTimeout)),
        (T.QualifiedName, ua.QualifiedName("a"), ua.QualifiedName("Pump", 2)),
        (T.LocalizedText, ua.LocalizedText("a"), ua.LocalizedText("Night shift")),
        (T.Int16, [[0]], [[1, 2, 3], [4, 5, 6]]),
        (T.Double, [[[0.0]]], [[[1.5], [2.5]], [[3.5], [4.5]]]),
        (T.String, ["a"], []),
        (T.Variant, [ua.Variant(0)], [ua.Variant("a"), ua.Variant(1.5), ua.Variant(True)]),
        (T.ExtensionObject, ua.Range(0, 0), ua.Range(-5, 1.5)),
        (
            T.ExtensionObject,
            ua.EUInformation(),
            ua.EUInformation("urn:u", 7, ua.LocalizedText("°C"), ua.LocalizedText("Celsius")),
        ),
    ],
)
def test_what_is_read_can_be_written_back(plant, tap, kind, before, value):
    source, target = plant.add(ua.Variant(value, kind)), plant.add(ua.Variant(before, kind))
    tap.write(target, tap.read(source))
    assert plant.held(target) == ua.Variant(value, kind)


@pytest.mark.parametrize(
    ("declared", "before", "value", "kind"),
    [
        (IDS.Number, ua.Variant(0, T.Int16), 7, T.Int16),
        (IDS.Number, ua.Variant(0.0, T.Float), 7, T.Float),
        (IDS.Number, ua.Variant(), 1.5, T.Double),
        (IDS.Number, ua.Variant(), 2**60 + 1, T.Int64),
        (IDS.Integer, ua.Variant(), -7, T.Int32),
        (IDS.UInteger, ua.Variant(), 7, T.UInt32),
        (IDS.BaseDataType, ua.Variant("a"), "42", T.String),
        (IDS.BaseDataType, ua.Variant([0], T.Byte), [1, 2], T.Byte),
        (IDS.Duration, ua.Variant(0.0), 7, T.Double),
        (IDS.ServerState, ua.Variant(0, T.Int32), 2, T.Int32),
    ],
)
def test_a_node_of_an_abstract_or_derived_type_is_written(
    plant, tap, declared, before, value, kind
):
    tap.write(path := plant.add(before, declared), value)
    assert plant.held(path) == ua.Variant(value, kind)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-02T07:30:00+01:00",
        "2026-03-02T07:30:00@Europe/Berlin",
        "2026-03-02T07:30:00+01:00[Europe/Berlin]",
    ],
)
def test_a_time_is_written_as_its_instant(plant, tap, text):
    tap.write(path := plant.add(ua.Variant(NO_TIME), IDS.UtcTime), text)
    assert plant.held(path).Value == MONDAY


@pytest.mark.parametrize(
    ("declared", "before", "value"),
    [
        (IDS.DateTime, ua.Variant(MONDAY), "2026-03-02T06:30:00"),
        (IDS.Int16, ua.Variant([[0]], T.Int16), [[1, 2], [3]]),
        (IDS.Int16, ua.Variant([0], T.Int16), [1, None]),
        (IDS.Float, ua.Variant(0.0, T.Float), 1e39),
        (IDS.Number, ua.Variant(0.0), "7"),
        (IDS.UInteger, ua.Variant(), -1),
        (IDS.ByteString, ua.Variant(b""), "abc"),
        (IDS.Range, ua.Variant(ua.Range(0, 1)), {"Low": 1}),
        (IDS.Double, ua.Variant(0.0), {"value": None}),
        (IDS.Double, ua.Variant(0.0), {"level": 1}),
    ],
)
def test_a_value_that_does_not_fit_is_refused(plant, tap, declared, before, value):
    path = plant.add(before, declared)
    assert (tap.error("write", path, value).code, plant.held(path)) == ("sensor-rejected", before)


def test_a_nan_costs_only_its_item(plant, tap):
    path = plant.add(ua.Variant([1.5, nan, 2.5], T.Float))
    assert tap.read(path)["value"] == [1.5, None, 2.5]
    assert tap.state.dropped == 1
    ((first, _, last),) = tap.values(tap.subscribe(path), 1)
    assert (first, last) == (1.5, 2.5)


@pytest.mark.parametrize("value", [nan, "caf\udce9"])
def test_a_value_that_json_cannot_carry_is_invalid(plant, tap, value):
    assert tap.error("read", plant.add(ua.Variant(value))).code == "sensor-invalid"


@pytest.mark.parametrize(
    "status",
    [
        CODES.UncertainNoCommunicationLastUsableValue,
        CODES.UncertainLastUsableValue,
        # With the flag for a value at its upper limit.
        CODES.UncertainLastUsableValue | 0x600,
        CODES.UncertainSubstituteValue,
        CODES.UncertainInitialValue,
    ],
)
def test_a_value_that_is_not_measured_fails_max_age_and_is_not_good(plant, tap, status):
    path, now = plant.add(ua.Variant(0.0)), datetime.now(UTC)
    plant.set(path, 20.0, status, source=now, server=now)
    assert tap.error("read", path, max_age=3600).code == "sensor-stale"
    plant.set(path, 20.0, status, source=MONDAY, server=now)
    reading = tap.read(path)
    assert (reading["quality"], reading["time"]) == ("uncertain", "2026-03-02T06:30:00.000Z")
    assert reading["extra"]["status"].startswith("Uncertain")


def test_an_inaccurate_value_is_still_fresh(plant, tap):
    path, now = plant.add(ua.Variant(0.0)), datetime.now(UTC)
    plant.set(path, 20.0, CODES.UncertainSensorNotAccurate, now - timedelta(days=3), now)
    assert tap.read(path, max_age=3600)["quality"] == "uncertain"


def test_a_device_that_its_server_cannot_reach_is_down_whatever_the_flags(plant, tap):
    plant.set(path := plant.add(ua.Variant(0.0)), None, CODES.BadNoCommunication | 0x600)
    error = tap.error("read", path)
    assert isinstance(error, ConnectionFailed)
    assert "BadNoCommunication" in str(error)


def test_a_null_time_is_no_time(plant, connect):
    tap = connect(plant.address, now=lambda: MONDAY.timestamp())
    path = plant.add(ua.Variant(NO_TIME))
    assert tap.read(path)["value"] is None
    plant.set(path, MONDAY, source=MONDAY, server=NO_TIME)
    assert tap.read(path, max_age=60)["time"] == "2026-03-02T06:30:00.000Z"
    plant.set(path, MONDAY, source=NO_TIME, server=MONDAY)
    assert tap.take(tap.subscribe(path), 1)[0]["time"] == "2026-03-02T06:30:00.000Z"
    plant.set(path, MONDAY, source=NO_TIME, server=NO_TIME)
    assert "time" not in tap.take(tap.subscribe(path), 1)[0]


def test_an_overflow_of_the_server_s_queue_is_counted_as_a_loss(plant, tap):
    feed = tap.subscribe(path := plant.add(ua.Variant(0.0)))
    tap.take(feed, 1)
    plant.set(path, 5.0, 0x480)
    assert tap.take(feed, 1) == [{"value": 5, "quality": "good"}]
    assert (tap.last.dropped, tap.state.dropped) == (1, 1)
