"""What `RemoteEngine` and `Worker` hand to their callers. Fields of newer servers are left out."""

import threading
from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct, field

State = Literal["NOTSTARTED", "RUNNING", "SUSPEND", "CANCEL", "COMPLETED"]
STATES: tuple[State, ...] = get_args(State)


class Record(Struct, frozen=True, rename="camel"):
    pass


class OpenJob(Record, frozen=True):
    id: str
    type: str
    instance: str
    process: str
    element: str
    name: str
    priority: int
    created: datetime
    # Attempts left, this one included.
    retries: int
    attempt: int
    assignee: str | None
    headers: dict[str, str]
    last_error: str | None


class Job(OpenJob, frozen=True):
    """A job that a worker has locked, with all that its task can see."""

    business_key: str | None
    variables: dict[str, Any]
    # Set once its result will not be used: it is cancelled, or has gone to another worker.
    lost: threading.Event = field(default_factory=threading.Event)


class Incident(Record, frozen=True):
    id: str
    element: str
    code: str
    message: str


class Snapshot(Record, frozen=True):
    """An instance as it was when it was read."""

    id: str
    process: str
    version: int
    state: State
    business_key: str | None
    created: datetime
    ended: datetime | None
    variables: dict[str, Any]
    completed: list[str]
    active: list[str]
    jobs: list[OpenJob]
    incidents: list[Incident]


class Loss(Record, frozen=True):
    """All that was dropped of one kind and subject. `message` and `time` are the last one's."""

    kind: str
    subject: str
    count: int
    message: str
    time: datetime
    edge: str | None


class SetAside(Record, frozen=True):
    """A command that nothing could read or run. `obstacle` says why it cannot be replayed."""

    id: int
    created: datetime
    reason: str
    command: str | None
    process: str | None
    instance: str | None
    obstacle: str | None
