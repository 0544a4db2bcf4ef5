"""An instance of the embedded engine, as a live view."""

import threading
from copy import deepcopy
from typing import Any

from bpmn_iot.embedded.backend import Source
from bpmn_iot_engine import views
from bpmn_iot_engine.feel.written import plain_copy
from bpmn_iot_engine.state import Incident, Job, Status


class Instance:
    """Every property reads the present state."""

    __slots__ = ("_lock", "_source", "id")

    def __init__(self, source: Source, lock: threading.RLock) -> None:
        self.id, self._source, self._lock = source.id, source, lock

    @property
    def process(self) -> str:
        with self._lock:
            return self._source.home().process

    @property
    def version(self) -> int:
        with self._lock:
            return self._source.home().version

    @property
    def business_key(self) -> str | None:
        with self._lock:
            return self._source.home().header.business_key

    @property
    def state(self) -> Status:
        """It equals its name: `instance.state == "RUNNING"`."""
        with self._lock:
            return self._source.status()

    @property
    def variables(self) -> dict[str, Any]:
        """A copy. `Engine.set_variables` changes them."""
        with self._lock:
            copy: dict[str, Any] = plain_copy(views.variables(self._source.states()))
        return copy

    @property
    def jobs(self) -> list[Job]:
        with self._lock:
            return views.jobs(self._source.states())

    @property
    def incidents(self) -> list[Incident]:
        with self._lock:
            return deepcopy(views.incidents(self._source.states()))

    @property
    def active(self) -> list[str]:
        """The ids of the activities and events that are under way."""
        with self._lock:
            return views.active(self._source.states())

    @property
    def history(self) -> list[views.HistoryRecord]:
        with self._lock:
            return views.history(self._source.history())

    @property
    def completed(self) -> list[str]:
        """Activities, events and gateways as they completed. Of a loop, each iteration counts."""
        with self._lock:
            return views.completed(self._source.history())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Instance {self.id} of {self.process}: {self.state}>"
