import json
from base64 import b64encode
from decimal import Decimal
from hashlib import sha256

import pytest

from bpmn_iot.connectors import Attachment, SensorError, reading_of
from bpmn_iot_engine.feel import to_variable
from bpmn_iot_engine.model import SensorTask
from support.devices import PNG, body

JSON = "application/json"
NOW = "2023-11-14T22:13:20.000Z"
DIGEST = sha256(PNG).hexdigest()
MP4 = b"\x00\x00\x00\x18ftypmp42" + bytes(12)
PAGE = "<!DOCTYPE html>\n<html><body>Please log in</body></html>"


def stub(value, output_type=None):
    task = SensorTask("sensor", "temperature", device="probe", output_type=output_type)
    return reading_of(task, value, 1_700_000_000.0)


def test_a_bare_value_gets_the_whole_envelope(bench):
    reading = bench.read(body("30.1\r\n"), output_type="number", unit="Cel")
    assert reading.attachment is None
    assert reading.envelope == {
        "device": "probe",
        "type": "temperature",
        "time": NOW,
        "value": to_variable(30.1),
        "unit": "Cel",
        "contentType": "text/plain",
        "quality": "good",
    }


def test_a_device_envelope_keeps_its_fields_and_its_other_keys(bench):
    own = {"unit": "K", "time": "2024-05-01T12:00:00+02:00", "quality": "uncertain"}
    envelope = bench.read({"value": 3, **own, "device": "x", "battery": 80}, unit="Cel").envelope
    assert envelope == {
        "device": "probe",
        "type": "temperature",
        "time": "2024-05-01T10:00:00.000Z",
        "value": 3,
        "unit": "K",
        "contentType": JSON,
        "quality": "uncertain",
        "extra": {"device": "x", "battery": 80},
    }


@pytest.mark.parametrize("time", ["yesterday", 86_400, True, "0001-01-01T00:00+01:00"])
def test_a_time_that_is_not_one_is_set_aside(time):
    envelope = stub({"value": 1, "time": time}).envelope
    assert (envelope["time"], envelope["extra"]) == (None, {"time": time})
    assert envelope["quality"] == "uncertain"


def test_a_time_without_a_zone_is_utc():
    envelope = stub({"value": 1, "time": "2024-05-01 12:00"}).envelope
    assert envelope["time"] == "2024-05-01T12:00:00.000Z"


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        ("number", body("\ufeff-4e1", "text/html"), -40),
        ("number", body('{"value": 2}'), 2),
        ("boolean", body("OFF"), False),
        ("boolean", body("1"), True),
        ("string", body("007\n"), "007"),
        ("string", "open", "open"),
        ("string", body(b"\xb0C", "text/plain; charset=ISO-8859-1"), "°C"),
        ("json", body('{"a": [1, null]}'), {"a": [1, None]}),
        (None, body("[1]", "application/senml+json"), [1]),
        (None, body("12", None), 12),
        (None, body("true"), True),
        (None, body("open"), "open"),
    ],
)
def test_a_reply_is_read_as_its_output_type(bench, output_type, reply, value):
    found = bench.read(reply, output_type=output_type).envelope["value"]
    assert (found, isinstance(found, bool)) == (value, isinstance(value, bool))


@pytest.mark.parametrize("output_type", ["number", "string", "json", "image", "binary", None])
@pytest.mark.parametrize("text", [PAGE, ""])
def test_an_html_page_or_nothing_is_never_a_reading(bench, output_type, text):
    assert bench.error(body(text), output_type=output_type).code == "sensor-invalid"


@pytest.mark.parametrize(
    ("output_type", "data", "content_type"),
    [
        ("number", "hot", "text/plain"),
        ("number", "1_000", "text/plain"),
        ("number", "23,5", "text/plain"),
        ("number", "true", JSON),
        ("number", '{"value": null}', JSON),
        ("number", '{"temp": 3}', JSON),
        ("number", "1e999999999999999999999", JSON),
        ("boolean", "2", JSON),
        ("string", "3", JSON),
        ("string", b"\xff\xfe", "text/plain"),
        ("string", "a", "text/plain; charset=unheard-of"),
        ("json", '{"a": ', JSON),
        ("json", '{"value": NaN}', JSON),
        ("json", '"\\ud800"', JSON),
        pytest.param("json", "[" * 50_000 + "]" * 50_000, JSON, id="deep"),
        pytest.param(None, "x" * (2**20 + 1), "text/plain", id="long"),
        (None, "nan", "text/plain"),
        (None, "no signal", "image/png"),
        ("image", '{"error": "lens"}', JSON),
        ("image", "<svg/>", "image/svg+xml"),
        ("image", PNG[:-12], "image/png"),
        ("image", b"\xff\xd8\xff\xda.\xff\xd9\xff\xda..", "image/jpeg"),
        ("video", PNG, "video/mp4"),
    ],
)
def test_a_reply_that_does_not_fit_is_invalid(bench, output_type, data, content_type):
    error = bench.error(body(data, content_type), output_type=output_type)
    assert error.code == "sensor-invalid"
    assert str(error).startswith("Device 'probe': ")


def test_an_image_is_an_attachment_whatever_its_label(bench):
    reading = bench.read(body(PNG, "text/html"), output_type="image")
    assert reading.attachment == Attachment(DIGEST, "image/png", PNG)
    assert reading.envelope["contentType"] == "image/png"
    assert reading.envelope["value"] == {
        "attachment": DIGEST,
        "url": f"/api/v1/attachments/{DIGEST}",
        "size": len(PNG),
    }


@pytest.mark.parametrize(
    ("output_type", "data", "label", "content_type"),
    [
        (None, MP4, "video/mp4", "video/mp4"),
        (None, PNG, None, "image/png"),
        (None, b"\x01", "application/cbor", "application/cbor"),
        ("binary", b"12", None, "application/octet-stream"),
        ("binary", b"12", JSON, JSON),
    ],
)
def test_other_bytes_are_attachments_too(bench, output_type, data, label, content_type):
    attachment = bench.read(body(data, label), output_type=output_type).attachment
    assert (attachment.data, attachment.content_type) == (data, content_type)


@pytest.mark.parametrize("value", [30.1, False, "open", [1], {"value": 2, "unit": "K", "x": 1}])
def test_a_stubbed_value_reads_like_the_same_reply(bench, value):
    assert stub(value) == bench.read(value)


@pytest.mark.parametrize(
    "value", [PNG, {"value": PNG}, "data:image/png;base64," + b64encode(PNG).decode()]
)
def test_a_stubbed_image_reads_like_the_same_reply(bench, value):
    assert stub(value, "image") == bench.read(body(PNG, "image/png"))


@pytest.mark.parametrize(
    ("value", "output_type"),
    [
        (float("nan"), "number"),
        (Decimal("Infinity"), None),
        ("3", "number"),
        (object(), None),
        (b"text", "image"),
        ("data:image/png;base64,?", "image"),
    ],
)
def test_a_stubbed_value_must_fit_as_well(value, output_type):
    with pytest.raises(SensorError, match=r"^Device 'probe': ") as caught:
        stub(value, output_type)
    assert caught.value.code == "sensor-invalid"


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_repeated_attempt_leaves_one_copy_of_an_attachment(bench):
    for _ in range(2):
        bench.read(body(PNG, "image/png"), storage_path="camera/north")
    assert files(bench.data_dir) == {f"camera/north/{DIGEST}.png": PNG}


def test_the_copy_of_a_value_is_its_envelope_under_a_safe_name(bench, tmp_path):
    for key in ("key-1", "../../out"):
        bench.read(2.5, storage_path="log", key=key)
    copies = files(tmp_path)
    assert set(copies) == {
        "data/log/key-1.json",
        f"data/log/{sha256(b'../../out').hexdigest()}.json",
    }
    assert json.loads(copies["data/log/key-1.json"])["value"] == 2.5


def test_a_storage_path_cannot_leave_the_data_folder(bench, tmp_path):
    bench.data_dir.mkdir()
    (bench.data_dir / "link").symlink_to(tmp_path)
    for path in ("../out", str(tmp_path / "out"), "link/out"):
        assert bench.error(storage_path=path).code == "sensor-rejected"
    assert not (tmp_path / "out").exists()


def test_a_copy_that_cannot_be_written_fails_the_attempt_and_leaves_nothing(bench):
    (bench.data_dir / "log" / "key-1.json").mkdir(parents=True)
    error = bench.error(storage_path="log")
    assert (error.retryable, "cannot write" in str(error)) == (True, True)
    assert files(bench.data_dir) == {}
