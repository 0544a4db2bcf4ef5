"""States, commands and history as bytes: MessagePack, checked against the types on the way in."""

from typing import Any

from msgspec import DecodeError, msgpack

from bpmn_iot_engine.commands import Command
from bpmn_iot_engine.feel import TemporalText
from bpmn_iot_engine.paged import PagedDict, PagedList, PagedVariables
from bpmn_iot_engine.queues import QueueHead, QueueLink
from bpmn_iot_engine.router import Mark
from bpmn_iot_engine.scripts.queue import ScriptState
from bpmn_iot_engine.state import Head, HistoryChunk, Incident, InstanceState, Job, StartTimer
from bpmn_iot_engine.streams.state import StreamState

# Stored beside each state and command.
FORMAT = 2

State = InstanceState | Head | StartTimer | QueueHead | QueueLink | Mark | ScriptState | StreamState
_TEMPORAL = 1


def _storable(value: object) -> object:
    if isinstance(value, PagedDict | PagedVariables):
        return dict(value)
    if isinstance(value, PagedList):
        return list(value)
    if not isinstance(value, TemporalText):
        raise TypeError(f"a {type(value).__name__} cannot be stored")
    return msgpack.Ext(_TEMPORAL, value.encode())


def _from_extension(code: int, data: memoryview) -> TemporalText:
    try:
        return TemporalText(str(data, "utf-8"))
    except UnicodeDecodeError as error:
        raise DecodeError(str(error)) from None


def decoder(kind: Any) -> Any:
    return msgpack.Decoder(kind, ext_hook=_from_extension)


encode = msgpack.Encoder(enc_hook=_storable).encode
states: msgpack.Decoder[State] = decoder(State)
commands: msgpack.Decoder[Command] = decoder(Command)
history: msgpack.Decoder[HistoryChunk] = decoder(HistoryChunk)
jobs: msgpack.Decoder[Job] = decoder(Job)
incidents: msgpack.Decoder[Incident] = decoder(Incident)
