"""The form in which process variables hold values."""

import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import MappingProxyType
from zoneinfo import ZoneInfo

import pytest

from bpmn_iot_engine.feel import (
    FeelError,
    FeelLimitError,
    TemporalText,
    parse,
    to_variable,
    variables,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("2.00"), 2),
        (Decimal("0.1"), 0.1),
        (2.0, 2.0),
        (2**63 - 1, 2**63 - 1),
        (2**64 - 1, 2**64 - 1),
        (1 - 10**34, 1 - 10**34),
        (10**40, 1e40),
        (True, True),
        ((1, "é"), [1, "é"]),
        (MappingProxyType({"a": None}), {"a": None}),
        (enum.StrEnum("Mode", ["on"]).on, "on"),
        (enum.IntEnum("Level", ["low"]).low, 1),
        (date(2026, 1, 2), TemporalText("2026-01-02")),
        (time(8, 0, 0, 500_000), TemporalText("08:00:00.5")),
        (datetime(2026, 1, 2, tzinfo=UTC), TemporalText("2026-01-02T00:00:00Z")),
        (timedelta(minutes=-90), TemporalText("-PT1H30M")),
    ],
)
def test_values_take_their_stored_form(value, expected):
    for found in (to_variable(value), to_variable({"key": value})["key"]):
        assert (found, type(found)) == (expected, type(expected))


def test_the_copy_shares_nothing():
    flat, nested = {"a": 1}, {"a": [{"b": 1}]}
    assert to_variable(flat) is not flat
    to_variable(nested)["a"][0]["b"] = 2
    assert nested == {"a": [{"b": 1}]}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float("nan"), "finite"),
        (float("-inf"), "finite"),
        (Decimal("sNaN"), "finite"),
        (10**400, "within"),
        (b"x", "bytes"),
        ({1}, "set"),
        ({1: 2}, "keys must be strings"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (parse("[1..2]").evaluate({}, 0), "range"),
        (parse("function() 1").evaluate({}, 0), "function"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_refused_with_its_path(value, cause):
    with pytest.raises(FeelError, match=rf"at a\[1\]\.b .*{cause}"):
        to_variable({"a": [0, {"b": value}]})
    with pytest.raises(FeelError, match=f"at a .*{cause}"):
        to_variable({"a": value})


def test_nesting_stops_at_64_levels():
    value = 1
    for _ in range(64):
        value = [value]
    assert to_variable(value) == value
    with pytest.raises(FeelLimitError, match="64 levels"):
        to_variable([value])


def test_shared_parts_count_each_time_they_are_copied(monkeypatch):
    monkeypatch.setattr(variables, "MAX_VALUE_SIZE", 10_000)
    value = 1
    for _ in range(60):
        value = [value, value]
    with pytest.raises(FeelLimitError, match="items"):
        to_variable(value)


def test_temporal_values_survive_as_variables():
    deadline = to_variable(parse('now() + duration("PT1H")').evaluate({}, 0))
    assert deadline == "1970-01-01T01:00:00Z"
    scope = {"deadline": deadline, "jobs": [{"due": deadline}]}
    for text in ("now() > deadline", "now() > max(jobs.due)", "count(jobs[due < now()]) = 1"):
        assert [parse(text).evaluate(scope, now) for now in (3600, 3601)] == [False, True]
    assert parse("jobs[1].due.hour").evaluate(scope, 0) == 1


def test_a_stored_time_keeps_its_zone_and_its_side_of_the_clock_change():
    second = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    stored = to_variable(second)
    assert stored == "2026-10-25T02:30:00+01:00[Europe/Berlin]"
    check = parse('t = @"2026-10-25T01:30:00Z" and t.timezone = "Europe/Berlin"')
    assert check.evaluate({"t": stored}, 0) is True
