"""What an operator may use during one step, and what every operator can do.

Records are never changed in place, so branches share them. Times are whole microseconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple

from bpmn_iot_engine.commands import Item
from bpmn_iot_engine.feel import TemporalText
from bpmn_iot_engine.streams.state import StageState, row_prefix
from bpmn_iot_engine.turn import States, Turn

if TYPE_CHECKING:
    from bpmn_iot_engine.interpreter.fragment import Fragment

Items = Sequence[Item]

SECOND = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From the year 1000 to the year 9000, which leaves room for a window around any time.
TIMES = range(-30_610_224_000 * SECOND, 221_845_392_000 * SECOND)
MAX_ERROR_LENGTH = 500


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


@lru_cache(maxsize=256)
def moment(time: int) -> TemporalText:
    return TemporalText((EPOCH + timedelta(microseconds=time)).isoformat()[:-6] + "Z")


class Context:
    """One stage's view of one step."""

    def __init__(
        self, fragment: Fragment, stage: str, state: StageState, states: States, turn: Turn
    ) -> None:
        self.fragment, self.stage, self.state = fragment, stage, state
        self.states, self.turn = states, turn
        self.counters = state.counters
        # For the report of this step's losses: the counters as it found them, its last
        # explanation, and how many of its drops a device has logged.
        self.counted, self.explanation, self.dropped_at_device = astuple(state.counters), "", 0
        self.now = micros(turn.now)
        self.prefix = f"{row_prefix(fragment.address)}{stage}/"
        # The entries that this step has looked up, by key.
        self.entries: dict[Any, Any] = {}
        # The entries of the groups that it has loaded.
        self.groups: dict[int, dict[str, Any]] = {}

    def fail(self, message: str, count: int = 1) -> None:
        self.counters.errors += count
        self.explain(message)

    def explain(self, message: str) -> None:
        self.state.last_error = message[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
        self.state.last_error_time, self.explanation = self.turn.now, self.state.last_error

    def wake_at(self, time: int) -> None:
        """Have `Operator.wake` called then, unless an earlier call is due."""
        if self.state.due is None or time < self.state.due:
            self.state.due = time
            self.set_timer()

    def set_timer(self) -> None:
        """Bring the stage's timer in line with its state."""
        due = self.state.due
        self.turn.timers[self.fragment.address, self.prefix, 0] = due and due / SECOND


class Operator:
    """It holds settings alone, so any number of lanes and threads can share it.

    What it emits does not depend on how its input is cut into batches.
    """

    kind = "merge"
    # Whether it goes by the time of arrival, so that a replay has to move the clock.
    reads_clock = False
    # The most records that it may have outstanding, if it hands them to a device or a lane.
    limit: int | None = None
    # Whether one record may turn into thousands, so that a step must ration what it takes.
    multiplies = False

    def process(self, items: Items, context: Context) -> Items:
        return items

    def begin(self, context: Context) -> None:
        """Its lane takes its first step."""

    def wake(self, context: Context) -> Items:
        return []

    def finish(self, context: Context) -> Items:
        """Every replay before it has ended."""
        return []
