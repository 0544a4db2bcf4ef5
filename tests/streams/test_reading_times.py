"""A device's time is understood as it was written, or is no time at all."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from bpmn_iot_engine.feel import TemporalText
from bpmn_iot_engine.reading_times import SECOND, device_time, moments

NOON = 1_751_371_200  # 2025-07-01T12:00:00Z
BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize("spelt", [int, float, str, Decimal, " {} ".format])
@pytest.mark.parametrize(("unit", "factor"), [("s", 1), ("ms", 10**3), ("us", 10**6)])
def test_an_epoch_number_is_the_same_time_in_any_spelling(spelt, unit, factor):
    value = spelt(NOON * factor)
    assert moments(value, unit) == moments(value) == (NOON * SECOND,)
    assert device_time(value, BERLIN, 0) == at("2025-07-01T12:00")


@pytest.mark.parametrize(
    ("value", "time_format", "zone"),
    [
        (str(NOON * 10**9), "auto", None),
        ("2025-07-01t12:00:00z", "auto", BERLIN),
        ("2025-07-01 14:00", "ms", BERLIN),
        ("2025-07-01 13:00", "auto", "+01:00"),
        ("2025-07-01T14:00:00@Europe/Berlin", "auto", None),
        (TemporalText("2025-07-01T14:00:00+02:00[Europe/Berlin]"), "%d.%m.%Y", "Asia/Tokyo"),
        ("01.07.2025 14:00", "%d.%m.%Y %H:%M", BERLIN),
        ("45839.5", "spreadsheet", None),
        (45839.75, "spreadsheet", "+06:00"),
        ("20250702", "auto", "+12:00"),
        (datetime(2025, 7, 1, 14), "auto", BERLIN),
    ],
)
def test_a_local_time_is_read_in_its_own_zone_or_else_in_the_given_one(value, time_format, zone):
    assert moments(value, time_format, zone) == (NOON * SECOND,)


@pytest.mark.parametrize(
    "value",
    [None, True, "", "noon", "12:00:00", "2025-07-01T12:00@Mars", float("nan"), 1e300, [NOON]],
)
def test_anything_else_is_no_time(value):
    assert (moments(value), device_time(value, None, NOON)) == ((), None)


def test_an_uptime_is_not_a_device_s_time():
    assert device_time(86_400, None, NOON) is None


def test_a_skipped_hour_comes_from_a_clock_that_was_not_yet_put_forward():
    assert device_time("2025-03-30 02:30", BERLIN, 0) == at("2025-03-30T01:30")


@pytest.mark.parametrize(("now", "meant"), [("01:10", "00:30"), ("01:29", "01:30")])
def test_a_repeated_hour_is_the_latest_that_has_come(now, meant):
    found = device_time("2025-10-26 02:30", BERLIN, at(f"2025-10-26T{now}").timestamp())
    assert found == at(f"2025-10-26T{meant}")
