"""Reports what a stage's counters gained in one step as losses, so that no operator has to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import astuple

from bpmn_iot_engine.streams.state import Counters

if TYPE_CHECKING:
    from bpmn_iot_engine.streams.context import Context

# Every other counter is of records that did not get where they were going.
_THROUGHPUT = ("received", "emitted")
LOSS_COUNTERS = tuple(name for name in Counters.__struct_fields__ if name not in _THROUGHPUT)


def report(context: Context, element: str) -> None:
    """Call it once, at the end of the step."""
    counts = zip(
        Counters.__struct_fields__, context.counted, astuple(context.counters), strict=True
    )
    for name, before, after in counts:
        if after > before and name not in _THROUGHPUT:
            subject, gained = f"{context.fragment.version.process}/{element}", after - before
            message = f"{subject}: {name} +{gained:,}. {context.explanation}"
            logged = name == "dropped" and gained == context.dropped_at_device
            context.turn.lose(f"stream-{name}", subject, message, gained, logged=logged)
