"""What a diagram does with the fields of a source's readings, as far as its expressions show."""

import re
from collections.abc import Iterator
from dataclasses import fields

from bpmn_iot.connectors.paths import PLACEHOLDER
from bpmn_iot_engine.feel import Expression
from bpmn_iot_engine.model import MessageEvent, Node, Process
from bpmn_iot_engine.streams.model import Aggregate, Keyed, Window

_PATH = r"(?:`[^`]+`|[^\W\d]\w*)(?:\.(?:`[^`]+`|\w+))*"
# A field as it is, or as text. What a key is calculated from is a number.
_FIELD = re.compile(rf"^[=\s]*({_PATH})\s*$|\bstring\(\s*({_PATH})\s*\)|[$#]\{{\s*({_PATH})\s*\}}")
_NOT_CALLED = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
_NAME = re.compile(r"`([^`]+)`|([^.]+)")

FieldPath = tuple[str, ...]


def fields_read(process: Process, source: Node) -> tuple[str, ...]:
    """The names that the source and its operators read, and that no mapping or output makes."""
    assert source.source
    read, made = set(source.source.text), set[str]()
    expressions = [flow.condition for flow in process.body.flows] if process.pipeline else []
    for node in process.body.walk() if process.pipeline else [source]:
        for settings in filter(None, (node.source, *node.operations)):
            values = (getattr(settings, each.name) for each in fields(settings))
            expressions += [each for each in values if isinstance(each, Expression)]
            for name, text in settings.outputs if isinstance(settings, Window | Aggregate) else ():
                read.update(used := _NOT_CALLED.findall(text))
                made.update({name}.difference(used))
        for mapping in (*node.inputs, *node.outputs) if process.pipeline else ():
            expressions.append(mapping.source)
            made.update({mapping.target} - mapping.source.variables)
    return tuple(sorted(read.union(*(each.variables for each in expressions if each)) - made))


def key_fields(process: Process, source: Node) -> set[FieldPath]:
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


def _before_mappings(used: set[FieldPath], nodes: list[Node]) -> set[FieldPath]:
    """These fields, and those from which mappings copy them."""
    mappings = [each for node in nodes for each in (*node.inputs, *node.outputs)]
    while True:
        copied = (each.source for each in mappings if tuple(each.target.split(".")) in used)
        if (more := used.union(*map(_fields_in, copied))) == used:
            return used
        used = more


def _correlation_fields(node: Node) -> Iterator[FieldPath]:
    for event in node.events:
        if isinstance(event, MessageEvent):
            yield from _fields_in(event.key)


def _stream_fields(node: Node) -> Iterator[FieldPath]:
    if node.source:
        yield from _fields_in(node.source.key)
    for operation in node.operations:
        if isinstance(operation, Keyed):
            yield from _fields_in(operation.key)
    if node.sink and node.sink.path:
        yield from ((name,) for name in PLACEHOLDER.findall(node.sink.path))


def _fields_in(expression: Expression | None) -> Iterator[FieldPath]:
    for found in _FIELD.findall(expression.text) if expression else ():
        yield tuple(quoted or bare for quoted, bare in _NAME.findall("".join(found)))
