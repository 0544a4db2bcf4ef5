"""From a device's readings to the command that gives them to a source.

Only here is it known what the diagram does with each field, so here it is settled whether `1.10`
is a number or a code. In the records that leave, every number is a plain one.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import isfinite
from sys import float_info
from typing import Annotated, Any

import msgspec

from bpmn_iot.connectors.paths import PLACEHOLDER
from bpmn_iot.streams.site import Place
from bpmn_iot_engine.commands import Ingest
from bpmn_iot_engine.feel import Expression, FeelError, to_reading
from bpmn_iot_engine.feel.values import show
from bpmn_iot_engine.feel.variables import not_finite
from bpmn_iot_engine.feel.written import Written, WrittenFloat
from bpmn_iot_engine.model import MessageEvent, Node, Process
from bpmn_iot_engine.streams.model import Keyed

_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Finite = Annotated[float, msgspec.Meta(ge=-float_info.max, le=float_info.max)]
# What most readings are. A whole batch of them is checked and copied in a fraction of the time.
_FLAT = list[dict[str, _Whole | _Finite | str | bool | list[str] | None]]

_PATH = r"(?:`[^`]+`|[^\W\d]\w*)(?:\.(?:`[^`]+`|\w+))*"
# A field as it is, or as text. What a key is calculated from is a number.
_FIELD = re.compile(rf"^[=\s]*({_PATH})\s*$|\bstring\(\s*({_PATH})\s*\)|[$#]\{{\s*({_PATH})\s*\}}")
_NAME = re.compile(r"`([^`]+)`|([^.]+)")

_Path = tuple[str, ...]


class Ingestion:
    """Makes the commands for one source of a process."""

    def __init__(self, place: Place) -> None:
        node = place.stage.node
        assert node.source
        self._stage, self._node = place.stage.id, node
        self._process = place.unit.fragment.program.process
        self._declared = {path for name in node.source.text for path in _spellings_of(name)}
        self._keys: set[_Path] | None = None

    def command(self, readings: Sequence[Any]) -> Ingest:
        """With copies of the readings.

        One that cannot be stored is counted as undecodable, and a field that is NaN as an error.
        """
        if self._declared:
            readings = [_changed(each, self._declared, _as_text) for each in readings]
        if command := self._if_flat(readings):
            return command
        if self._keys is None:
            self._keys = key_fields(self._process, self._node)
        # A device that pads its decimals with zeros is common enough for a quick way of its own.
        names = {path[0] for path in self._keys}
        if command := self._if_flat([_without_padding(each, names) for each in readings]):
            return command
        command, emptied = Ingest(self._stage, []), list[str]()
        for reading in readings:
            try:
                record = to_reading(_changed(reading, self._keys, _as_code), emptied)
            except FeelError as error:
                command.undecodable += 1
                command.fault = f"In a reading, {error}."
            else:
                command.readings.append(record if type(record) is dict else {"value": record})
        if emptied:
            command.fault, command.failures = command.fault or not_finite(emptied), len(emptied)
        return command

    def _if_flat(self, readings: Sequence[Any]) -> Ingest | None:
        with suppress(msgspec.ValidationError, TypeError, UnicodeError):
            command = Ingest(self._stage, msgspec.convert(readings, _FLAT))
            # Only this finds text that is not valid Unicode, or of a class of its own.
            msgspec.msgpack.encode(command)
            return command
        return None


def _without_padding(reading: Any, keys: set[str]) -> Any:
    if type(reading) is not dict:
        return reading
    plain = reading.copy()
    for name, value in reading.items():
        if type(value) is WrittenFloat and name not in keys:
            plain[name] = float(value)
    return plain


def key_fields(process: Process, source: Node) -> set[_Path]:
    """The fields of a source's readings that the process uses as keys, or in a sink's path."""
    assert source.source
    nodes = list(process.body.walk())
    used = {path for node in nodes for path in _correlation_fields(node)}
    if process.pipeline:
        return _before_mappings(used.union(*map(_stream_fields, nodes)), nodes)
    # In an ordinary process, other nodes find the reading in a variable.
    result = source.source.result or source.id
    inside = {path[1:] for path in _before_mappings(used, nodes) if path[0] == result and path[1:]}
    return inside.union(_stream_fields(source))


def _before_mappings(used: set[_Path], nodes: list[Node]) -> set[_Path]:
    """These fields, and those from which mappings copy them."""
    mappings = [each for node in nodes for each in (*node.inputs, *node.outputs)]
    while True:
        copied = (each.source for each in mappings if tuple(each.target.split(".")) in used)
        if (more := used.union(*map(_fields_in, copied))) == used:
            return used
        used = more


def _correlation_fields(node: Node) -> Iterator[_Path]:
    for event in node.events:
        if isinstance(event, MessageEvent):
            yield from _fields_in(event.key)


def _stream_fields(node: Node) -> Iterator[_Path]:
    if node.source:
        yield from _fields_in(node.source.key)
    for operation in node.operations:
        if isinstance(operation, Keyed):
            yield from _fields_in(operation.key)
    if node.sink and node.sink.path:
        yield from ((name,) for name in PLACEHOLDER.findall(node.sink.path))


def _fields_in(expression: Expression | None) -> Iterator[_Path]:
    for found in _FIELD.findall(expression.text) if expression else ():
        yield tuple(quoted or bare for quoted, bare in _NAME.findall("".join(found)))


def _spellings_of(name: str) -> tuple[_Path, ...]:
    """A dot may be part of a column's name, or lead into a context."""
    return (name,), tuple(name.split("."))


def _changed(reading: Any, paths: set[_Path], change: Callable[[Any], Any]) -> Any:
    record = reading if isinstance(reading, dict | Mapping) else {"value": reading}
    for path in paths:
        record = _at(record, path, change)
    return record


def _at(value: Any, path: _Path, change: Callable[[Any], Any]) -> Any:
    """The value itself if nothing changes, and otherwise a copy."""
    if isinstance(value, list):
        return [item if isinstance(item, list) else _at(item, path, change) for item in value]
    if not path:
        return change(value)
    if not isinstance(value, Mapping) or path[0] not in value:
        return value
    new = _at(old := value[path[0]], path[1:], change)
    return value if new is old else {**value, path[0]: new}


def _as_code(value: Any) -> Any:
    is_written = isinstance(value, Written) and _is_finite(value)
    return value.text if is_written else value


def _as_text(value: Any) -> Any:
    if not isinstance(value, int | float) or not _is_finite(value):
        return value
    return repr(value) if type(value) in (int, float) else show(value)


def _is_finite(number: Any) -> bool:
    return not isinstance(number, float) or isfinite(number)
