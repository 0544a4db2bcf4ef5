"""Reads the time that a device has put on a reading, for sensor tasks and stream sources alike.

Times are whole microseconds since 1970. What cannot be read gives no time, and never the present.

A local time needs a zone. One that the zone skips in spring comes from a clock that has not been
put forward yet, so it has the offset from before the change (RFC 5545, 3.3.5). One that the zone
repeats in autumn stands for two moments, and the caller chooses between them.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from bpmn_iot_engine.feel import TemporalText
from bpmn_iot_engine.feel.written import written_text
from bpmn_iot_engine.timers import zone_named

SECOND = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From the year 1000 to the year 9000, which leaves room for a window around any time.
TIMES = range(-30_610_224_000 * SECOND, 221_845_392_000 * SECOND)

# Microseconds to the unit, as a fraction.
UNITS = {"s": (SECOND, 1), "ms": (1_000, 1), "us": (1, 1), "ns": (1, 1_000)}
# A number's size gives its unit.
AUTO = "auto"
# A spreadsheet counts days from the last but one of 1899.
SERIAL_DATES, SERIAL_OF_EPOCH = "spreadsheet", 25_569
FORMATS = (*UNITS, AUTO, SERIAL_DATES)

# From the year 2000 to the year 2286. No number lies in these years in more than one unit.
_LIKELY = range(946_684_800 * SECOND, 10**10 * SECOND)
# How far a device's clock may be ahead, and still mean the second pass of a repeated hour.
_AHEAD = 300 * SECOND
_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_NUMBER = re.compile(r"[+-]?\d{1,20}(?:\.\d{0,20})?(?:[eE][+-]?\d{1,2})?", re.ASCII)
# ISO 8601's basic form of a date, which as seconds would be a day of 1970.
_BASIC_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d", re.ASCII)
# As FEEL writes a zone, and as RFC 9557 does.
_ZONED = re.compile(r"([^@\[]*)(?:@(.+)|\[(.+)\])")

_Number = int | float | Decimal


def device_time(
    value: Any, zone: str | None, now: float, time_format: str = AUTO
) -> datetime | None:
    """The time, in UTC, of a reading that was fetched at `now`. None if it cannot be read.

    A number that is no likely time since 1970 in any unit, such as an uptime, is not a time. Of
    the two moments of a repeated hour, it is the later one unless that has yet to come.
    """
    number = _number(value) if time_format == AUTO else None
    found = moments(value, time_format, zone)
    if not found or (number is not None and not _unit_of(number)):
        return None
    time = found[-1] if found[-1] <= now * SECOND + _AHEAD else found[0]
    return EPOCH + time * _MICROSECOND


def moments(value: Any, time_format: str = AUTO, zone: str | None = None) -> tuple[int, ...]:
    """What the value may stand for, earliest first: nothing, one moment, or two.

    `time_format` is one of `FORMATS`, or a pattern for `strptime`. `zone` is that of a time that
    names none, and is UTC by default.
    """
    try:
        found = _moments(value, time_format, zone_named(zone) if zone else UTC)
    except (ValueError, TypeError, ArithmeticError, re.error):
        return ()
    return found if found[0] in TIMES else ()


def epoch_times(values: list[Any], time_format: str, latest: int) -> list[int] | None:
    """A quick way to read many plain numbers of one unit. None unless all are such, and in time."""
    types = set(map(type, values))
    if not (values and types <= {int, float} and (time_format == AUTO or time_format in UNITS)):
        return None
    # They come nearly in order, and then this is quicker than min and max.
    ordered = sorted(values)
    first, last = moments(ordered[0], time_format), moments(ordered[-1], time_format)
    unit = UNITS.get(time_format) or _unit_of(ordered[0])
    if not (first and last and last[0] <= latest):
        return None
    if time_format == AUTO and unit != _unit_of(ordered[-1]):
        return None
    scale, divisor = unit or UNITS["s"]
    if float not in types and divisor == 1:
        return [value * scale for value in values]
    return [round(value * scale) // divisor for value in values]


def _moments(value: Any, time_format: str, zone: tzinfo) -> tuple[int, ...]:
    if isinstance(value, datetime):
        return _in_zone(value, zone)
    if time_format not in FORMATS and type(value) is not TemporalText:
        return _in_zone(datetime.strptime(written_text(value), time_format), zone)
    if (number := _number(value)) is None:
        return _from_iso(value, zone)
    if time_format == SERIAL_DATES:
        # Its digits do not reach below a millisecond.
        since = timedelta(milliseconds=round((number - SERIAL_OF_EPOCH) * 86_400_000))
        return _in_zone(_NAIVE_EPOCH + since, zone)
    scale, divisor = UNITS.get(time_format) or _unit_of(number) or UNITS["s"]
    return (round(number * scale) // divisor,)


def _number(value: Any) -> _Number | None:
    if isinstance(value, str):
        is_number = ":" not in value and _NUMBER.fullmatch(text := value.strip())
        return Decimal(text) if is_number and not _BASIC_DATE.fullmatch(text) else None
    return value if isinstance(value, int | float | Decimal) and type(value) is not bool else None


def _unit_of(number: _Number) -> tuple[int, int] | None:
    for scale, divisor in UNITS.values():
        if _LIKELY.start * divisor <= number * scale < _LIKELY.stop * divisor:
            return scale, divisor
    return None


def _from_iso(value: Any, zone: tzinfo) -> tuple[int, ...]:
    text = str.strip(value)
    if ("@" in text or "[" in text) and (named := _ZONED.fullmatch(text)):
        text, zone = named[1], zone_named(named[2] or named[3])
    return _in_zone(datetime.fromisoformat(text.upper()), zone)


def _in_zone(moment: datetime, zone: tzinfo) -> tuple[int, ...]:
    if moment.tzinfo:
        return ((moment - EPOCH) // _MICROSECOND,)
    if zone is UTC:
        return ((moment - _NAIVE_EPOCH) // _MICROSECOND,)
    first = (moment.replace(tzinfo=zone, fold=0) - EPOCH) // _MICROSECOND
    second = (moment.replace(tzinfo=zone, fold=1) - EPOCH) // _MICROSECOND
    return (first, second) if second > first else (first,)
