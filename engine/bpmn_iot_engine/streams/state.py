"""What a lane of a dataflow keeps between steps. It is stored, and names stages by id.

One small row, `Overview`, changes with every step. Whatever can grow is in rows of its own, which
a step loads only if its records need them: a `Group` of keys, a `Chunk` of a buffer, `Calls`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from bpmn_iot_engine.commands import (
    Command,
    FlowEnds,
    Item,
    Origin,
    Record,
    Tagged,
    Variables,
    Waiting,
)
from bpmn_iot_engine.state import Write

# Present at an address while records or states wait there, so that its version is not yet retired.
BACKLOG_KEY = "stream-backlog"

# A record's time, then its value for each argument of an aggregate.
Sample = tuple[Any, ...]


def row_prefix(address: int) -> str:
    return f"stream/{address}/"


def overview_key(address: int) -> str:
    return row_prefix(address) + "#overview"


def deferred_key(address: int) -> str:
    return row_prefix(address) + "#deferred"


def is_chunk(name: str) -> bool:
    """Whether a row under a stage's prefix is of its buffer, and not of its operator."""
    return name.startswith("buffer/")


def calls_key(address: int, stage: str) -> str:
    return f"{row_prefix(address)}{stage}/calls"


class Summary(Struct, array_like=True, gc=False):
    """Some records, reduced to one partial result for each aggregate."""

    count: int
    earliest: int
    latest: int
    parts: list[Any]


class Pane(Struct, array_like=True, gc=False):
    """A summary in the making. A few samples gather first, because folding many is cheaper."""

    samples: list[Sample]
    folded: Summary | None = None


class Entry(Struct, array_like=True, tag=True, gc=False):
    """What one operator knows of one key."""

    key: Any


class Panes(Entry):
    panes: dict[int, Pane] = field(default_factory=dict)


class Sliding(Entry):
    """A queue of summaries as two stacks, which gives the total of all in constant time.

    Each of `older` covers itself and those before it in the list; the last is the oldest.
    """

    older: list[Summary] = field(default_factory=list)
    newer: list[Summary] = field(default_factory=list)
    newer_total: Summary | None = None
    pane: Pane | None = None
    seen: int = 0


class Running(Entry):
    total: Summary | None = None


class Episode(Entry):
    pane: Pane | None = None


class Held(Entry):
    value: Any = None
    time: int | None = None


class Sides(Entry):
    first: list[Item] = field(default_factory=list)
    second: list[Item] = field(default_factory=list)


class Group(Tagged):
    """Least recently used first."""

    entries: dict[str, Panes | Sliding | Running | Episode | Held | Sides]


class Chunk(Tagged):
    items: list[Item]


class Calls(Tagged):
    """The records that an operator waits on a device for. Each has a number, in their order."""

    # How many have left.
    first: int = 0
    items: list[Item] = field(default_factory=list)
    arguments: list[Variables] = field(default_factory=list)
    # Empty while they are numbered on from `first`, which is until one overtakes another.
    numbers: list[int] = field(default_factory=list)
    # By number: an actuator's orders, and the outcomes of records that wait for earlier ones.
    writes: dict[int, Write] = field(default_factory=dict)
    done: dict[int, Variables | str | None] = field(default_factory=dict)

    def numbered(self) -> Sequence[int]:
        return self.numbers or range(self.first, self.first + len(self.items))


class Backlog(Tagged):
    pass


class Counters(Record):
    received: int = 0
    emitted: int = 0
    dropped: int = 0
    late: int = 0
    undecodable: int = 0
    errors: int = 0
    evicted: int = 0


class StageState(Record):
    counters: Counters = field(default_factory=Counters)
    last_error: str | None = None
    last_error_time: float | None = None
    recent: list[Item] = field(default_factory=list)
    # Two recent moments, each with the count of records received by then.
    marks: list[tuple[float, int]] = field(default_factory=list)

    # Its buffer: the chunks from `oldest` up to, and without, `beyond`.
    buffered: int = 0
    oldest: int = 0
    beyond: int = 0
    # Of those records, if an actuator comes after it: see ages.py.
    origins: list[tuple[int, Origin]] = field(default_factory=list)
    # The stages before it whose replay has ended.
    ended: list[str] = field(default_factory=list)

    keys: int = 0
    # The number of keys in each group that has any.
    groups: dict[int, int] = field(default_factory=dict)
    due: int | None = None
    # Of time windows, the number of the first that is not closed. Of a source, its last arrival.
    frontier: int | None = None
    # Records out with a device, or with another lane and not yet credited. Or 1 for a pause.
    # Of a source, the readings that wait for its inheritance.
    outstanding: int = 0

    # Of a source: who may feed it, and how far that has got.
    session: str | None = None
    position: Any = None
    # Of an event's source: when its newest reading was measured or published.
    observed: float | None = None
    # Of an event's trigger: records have lacked some of its names, so the instances judge them.
    needs_variables: bool = False
    # Of a start event's trigger: when it started empty in place of an earlier version's.
    began: float | None = None
    # Of a start event: what each router has last said of the firings that wait there.
    waiting: dict[str, Waiting] = field(default_factory=dict)


class Inheritance(Record):
    """What a lane has yet to get from the version before."""

    # The stages that lack their state, each with the number of its rows that have come.
    stages: dict[str, int] = field(default_factory=dict)
    # The flows that may still bring records of that version.
    flows: list[FlowEnds] = field(default_factory=list)


class Deferred(Tagged):
    """The commands that wait for a lane's inheritance."""

    commands: list[Command] = field(default_factory=list)


class Progress(Record):
    """How many of a stage's rows its heir has been sent, and the key of the last."""

    rows: int = 0
    after: str = ""


class Succession(Record):
    """How far a lane of a replaced version has made way for the new one."""

    heirs: dict[str, int]
    # The stages whose heirs have yet to be sent their state.
    leaving: dict[str, Progress]
    # The flows into heirs that are not yet closed.
    flows: list[FlowEnds] = field(default_factory=list)
    # The stages that will emit nothing more.
    done: list[str] = field(default_factory=list)
    # The changed stages whose rows are being deleted, each with the key of the last.
    discarding: dict[str, str] = field(default_factory=dict)
    is_stranded: bool = False


class Overview(Tagged):
    stages: dict[str, StageState] = field(default_factory=dict)
    has_backlog: bool = False
    inheritance: Inheritance | None = None
    succession: Succession | None = None
    # The inlets whose other end is done. That may be said before this lane is told.
    closed_inlets: list[str] = field(default_factory=list)


StreamState = Overview | Group | Chunk | Calls | Backlog | Deferred
