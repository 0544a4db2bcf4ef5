"""The stages of one lane: a unit that stands at its fragment's address, in front of the fragment.

Invariants:

- A step moves records as far as they can go. A stage takes no more than the blocking stages after
  it have room for, so a buffer passes its size only by what one pass brings it. The exception
  is the step in which its version is replaced: see succession.py.
- A stage that multiplies records pauses once it has made a step's share. It sends its own lane a
  credit, and goes on in the step that receives it, so other work gets a turn in between.
- A source's position changes in the step that takes its readings, or not at all.
- All that one step has for another lane goes in one command, and commands arrive in order.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from bpmn_iot_engine import commands as c
from bpmn_iot_engine.errors import Conflict, Full
from bpmn_iot_engine.streams import ages, figures, inheritance, listening, losses, retiming
from bpmn_iot_engine.streams.buffers import BACKLOG, Waiting
from bpmn_iot_engine.streams.context import Context, Items
from bpmn_iot_engine.streams.dataflow import Stage
from bpmn_iot_engine.streams.ends import BACKLOG_IN_TRANSIT, Call, Crossing, Inlet, Outlet
from bpmn_iot_engine.streams.joins import as_first
from bpmn_iot_engine.streams.observed import CatchSource
from bpmn_iot_engine.streams.operators import Custom, assigned
from bpmn_iot_engine.streams.routing import routes
from bpmn_iot_engine.streams.sources import Source
from bpmn_iot_engine.streams.state import (
    BACKLOG_KEY,
    Backlog,
    Overview,
    StageState,
    overview_key,
    row_prefix,
)
from bpmn_iot_engine.streams.succession import LAST_WRITES_AHEAD, Departure
from bpmn_iot_engine.turn import States, Turn

if TYPE_CHECKING:
    from bpmn_iot_engine.catalog import Catalog
    from bpmn_iot_engine.interpreter.fragment import Fragment

# The reply to a stream's command. A retired address gives none.
ACCEPTED = "accepted"
# The share of a stage that multiplies records. It is checked after every few that it takes.
MAX_MADE_PER_STEP = 100_000
_FEW = 40
# The readings that a source keeps until it has its state from the version before.
MAX_DEFERRED = 100_000


def require_room(source: Stage, state: StageState) -> None:
    is_full = source.buffer.overflow == "block" and state.buffered >= source.buffer.size
    if is_full or state.outstanding >= MAX_DEFERRED:
        message = f"The buffers after {source.id!r} are full. Send the readings again later."
        raise Full("stream-blocked", message)


class StreamUnit:
    def __init__(self, fragment: Fragment, stages: list[Stage]) -> None:
        self.fragment, self.address = fragment, fragment.address
        self.stages = {stage.id: stage for stage in stages}
        self.sources = [stage for stage in stages if isinstance(stage.operator, Source)]
        self.callers = [stage for stage in stages if isinstance(stage.operator, Call)]
        self._prefix = row_prefix(self.address)

    def uses_backlog(self, stage: Stage, catalog: Catalog) -> bool:
        """Whether its records leave an edge, and wait in the edge's backlog until they can."""
        outlet = stage.operator
        return (
            catalog.edge is not None
            and isinstance(outlet, Outlet)
            and not outlet.has_own_buffer
            and self.fragment.base + outlet.peer not in catalog.edge.hosted
        )

    def step(self, states: States, command: c.Command, turn: Turn) -> str | None:
        inner = command.command if type(command) is c.Quarantine else command
        is_timer = type(inner) is c.FireTimer and inner.key.startswith(self._prefix)
        if not (is_timer or isinstance(inner, c.StreamCommand)):
            return self.fragment.step(states, command, turn)
        step = Step(self, states, turn, inner.origin if isinstance(inner, c.Aging) else None)
        if type(command) is c.Quarantine:
            step.give_up(inner, command.error)
        else:
            step.take(command)
            step.pump()
        step.end()
        return ACCEPTED if step.is_accepted else None


class Step:
    """One command's way through the stages of a lane."""

    def __init__(
        self, unit: StreamUnit, states: States, turn: Turn, origin: c.Origin | None = None
    ) -> None:
        self.unit, self.states, self.turn = unit, states, turn
        # Since when the step's command has waited, and since when the records in hand have.
        self.arrival = self.origin = origin or c.Origin(turn.now)
        self.opened: dict[Stage, tuple[Context, Waiting]] = {}
        self.mail: dict[int, c.Handover] = {}
        self.made: dict[Stage, int] = {}
        self.is_accepted, self._is_flushing = True, False
        self.overview: Overview = states.get(overview_key(unit.address))
        if self.overview is None:
            self.overview = Overview({name: StageState() for name in unit.stages})
            states[overview_key(unit.address)] = self.overview
            inheritance.begin(self)
        succession = self.overview.succession
        self.departure = Departure(self, succession) if succession else None

    def open(self, stage: Stage) -> tuple[Context, Waiting]:
        if stage not in self.opened:
            state = self.overview.stages[stage.id]
            context = Context(self.unit.fragment, stage.id, state, self.states, self.turn)
            buffer = BACKLOG if self.unit.uses_backlog(stage, self.turn.catalog) else stage.buffer
            self.opened[stage] = context, Waiting(buffer, context)
            if state.groups:
                stage.operator.upgrade(context)
        return self.opened[stage]

    def take(self, command: c.Command) -> None:
        stages, departure = self.unit.stages, self.departure
        if self.overview.inheritance and inheritance.defer(self, command):
            return
        match command:
            case c.Ingest() | c.Attach() if departure and departure.has_left(stages[command.stage]):
                self.is_accepted = departure.forward_readings(command)
            case c.Replaced():
                self.departure = Departure.begin(self, command)
            case c.Inherit():
                inheritance.receive(self, command)
            case c.Ingest():
                self._ingest(stages[command.stage], command)
            case c.Attach():
                self.overview.stages[command.stage].session = command.session
                listening.attach(self, stages[command.stage])
            case c.Handover():
                for name, count in command.credits.items():
                    # After a restore, the two lanes may disagree on what is owed.
                    state = self.overview.stages[name]
                    state.outstanding = max(state.outstanding - count, 0)
                for name, report in command.listening.items():
                    listening.receive(self, stages[name], report)
                for name, items in command.records.items():
                    self.receive(stages[name], items, command.origins.get(name))
                for name in command.idle:
                    self.open(stages[name])[0].state.inflows.clear()
                for name in command.ended:
                    self.overview.stages[name].ended = [name]
                if command.closed:
                    closed = {*self.overview.closed_inlets, *command.closed}
                    self.overview.closed_inlets = sorted(closed)
            case c.CorrectClock():
                retiming.correct(self, command)
            case c.DropOldest():
                self.open(stages[command.stage])[1].drop_oldest(command.chunk, command.share)
            case c.Answers():
                stage = stages[command.stage]
                assert isinstance(stage.operator, Call)
                self.emit(stage, stage.operator.answer(command, self.open(stage)[0]))
            case c.Waiting(stage=name):
                figures.note_waiting(self.overview.stages[name], command)
            case c.Faults():
                context = self.open(stages[command.stage])[0]
                context.counters.late += command.late
                context.fail(command.message, command.errors)
            case c.FireTimer() if self._may_wake(self._stage_of(command)):
                stage = self._woken(command)
                if stage in self.unit.sources:
                    listening.listen(self, stage)
                self.emit(stage, stage.operator.wake(self.open(stage)[0]))

    def _stage_of(self, timer: c.FireTimer) -> Stage:
        return self.unit.stages[timer.key[len(row_prefix(self.unit.address)) : -1]]

    def stands_still(self, stage: Stage) -> bool:
        """Whether a change of version keeps its operator from running."""
        has_stopped = self.departure and self.departure.has_stopped(stage)
        return has_stopped or inheritance.is_waiting(stage, self.overview.inheritance)

    def _may_wake(self, stage: Stage) -> bool:
        """If it may not, its state keeps the time. Whoever goes on from that sets the timer."""
        if inheritance.is_waiting(stage, self.overview.inheritance):
            return False
        return not self.departure or self.departure.may_wake(stage)

    def _woken(self, timer: c.FireTimer) -> Stage:
        stage = self._stage_of(timer)
        self.overview.stages[stage.id].due = None
        return stage

    def _ingest(self, stage: Stage, command: c.Ingest) -> None:
        context, waiting = self.open(stage)
        state = context.state
        if command.session not in (None, state.session):
            raise Conflict("subscription-replaced", f"Another server reads {stage.id!r}.")
        if command.readings and not command.admitted:
            require_room(stage, state)
        assert isinstance(stage.operator, Source)
        if command.session:
            state.position = command.position
        if isinstance(stage.operator, CatchSource):
            items = stage.operator.observe(command, context)
        else:
            items = stage.operator.admit(command.readings, command.replay, context)
        state.counters.received += len(command.readings) + command.undecodable
        state.counters.undecodable += command.undecodable
        state.counters.dropped += command.dropped
        context.dropped_at_device = command.dropped
        if command.fault:
            context.fail(command.fault, command.failures)
        listening.listen(self, stage, command.behind, heard=bool(items))
        waiting.add(items)
        self._note_origin(stage, len(items), self.arrival)
        if command.ended:
            state.ended = [stage.id]
            listening.stop(context)

    def receive(self, stage: Stage, items: Items, origins: ages.Origins | None) -> None:
        self.open(stage)[1].add(items)
        for count, origin in origins or [(len(items), self.arrival)]:
            via_edge = origin.via_edge or self.arrival.via_edge
            self._note_origin(stage, count, c.Origin(origin.time, via_edge))

    def _note_origin(self, stage: Stage, count: int, origin: c.Origin) -> None:
        if count and stage.feeds_actuator:
            ages.add(self.overview.stages[stage.id].origins, count, origin)

    def give_up(self, command: c.Command, error: str) -> None:
        """The command hit a bug. Drop its records, but keep the accounts that let others pass."""
        message, stages = f"The engine failed, which is a bug: {error}", self.unit.stages
        match command:
            case c.Ingest():
                context, _ = self.open(stages[command.stage])
                context.fail(message, len(command.readings))
                if command.session:
                    context.state.position = command.position
            case c.Handover():
                self.take(replace(command, records={}))
                for name, items in command.records.items():
                    self.open(stages[name])[0].fail(message, len(items))
                    self._credit(stages[name], len(items))
            case c.Answers():
                self.take(
                    c.Answers(command.stage, command.first, [message] * len(command.outcomes))
                )
            case c.FireTimer():
                self.open(self._woken(command))[0].fail(message)
            case c.Inherit():
                for name, items in command.records.items():
                    self.open(stages[name])[0].fail(message, len(items))
                self.take(c.Inherit(is_last=True))

    def pump(self) -> None:
        saved, moved = self.overview.stages, True
        while moved:
            moved = False
            for stage in self.unit.stages.values():
                if stage in self.opened or saved[stage.id].buffered or saved[stage.id].ended:
                    moved |= self._advance(stage)

    def flush(self) -> None:
        """Move the records that wait as far as they get without regard to the buffers' sizes."""
        self._is_flushing = True
        self.pump()
        self._is_flushing = False

    def _advance(self, stage: Stage) -> bool:
        """Return whether any record moved."""
        if self.departure and self.departure.has_stopped(stage):
            return self.departure.forward(stage)
        if self.overview.inheritance and inheritance.is_waiting(stage, self.overview.inheritance):
            return False
        context, waiting = self.open(stage)
        state, operator = context.state, stage.operator
        count = len(waiting) and self._allowance(stage, len(waiting), state)
        if count and stage.feeds_actuator:
            alike, self.origin = ages.oldest(state.origins, len(waiting), self.arrival)
            count = min(count, alike)
        if operator.multiplies:
            count = self._multiply(stage, count)
        elif items := waiting.take(count):
            if isinstance(operator, Outlet):
                listening.send(self, operator, context)
                letter = self.letter(operator)
                letter.records.setdefault(operator.other_end, []).extend(items)
                if stage.feeds_actuator:
                    ages.add(letter.origins.setdefault(operator.other_end, []), count, self.origin)
                state.outstanding += count
            elif isinstance(operator, Call):
                operator.hand_out(items, self.origin, context)
            else:
                self.emit(stage, operator.process(items, context))
            if isinstance(operator, Inlet):
                self._credit(stage, count)
        self.origin = self.arrival
        if isinstance(operator, Call) and operator.has_one_target:
            operator.note_buffered(len(waiting), context)
        if state.origins:
            ages.trim(state.origins, len(waiting))
        if state.ended and not waiting:
            self._finish(stage, context)
        if state.is_active and not state.inflows:
            return listening.fall_idle(self, stage) or bool(count)
        return bool(count)

    def _multiply(self, stage: Stage, count: int) -> int:
        """Return how many of that many records it took."""
        context, waiting = self.open(stage)
        items = [] if context.state.outstanding or not count else waiting.head(count)
        left, taken = MAX_MADE_PER_STEP - self.made.get(stage, 0), 0
        results: list[c.Item] = []
        while len(results) < left and (few := items[taken : taken + _FEW]):
            results += stage.operator.process(few, context)
            taken += len(few)
        waiting.take(taken)
        self.made[stage] = self.made.get(stage, 0) + len(results)
        if taken and len(results) >= left:
            context.state.outstanding = 1
            self.mail.setdefault(stage.lane, c.Handover()).credits[stage.id] = 1
        self.emit(stage, results)
        return taken

    def _allowance(self, stage: Stage, count: int, state: StageState) -> int:
        if self.turn.is_stranded and isinstance(stage.operator, Custom):
            return 0
        edge = self.turn.catalog.edge
        if edge and self.unit.uses_backlog(stage, self.turn.catalog):
            count = min(count, BACKLOG_IN_TRANSIT - state.outstanding) if edge.online else 0
        elif self.departure and self.departure.hurries(stage):
            count = min(count, LAST_WRITES_AHEAD - state.outstanding)
        elif stage.operator.limit is not None:
            count = min(count, stage.operator.limit - state.outstanding)
        for way in () if self._is_flushing else stage.every_exit():
            if (room := self.open(way.target)[1].room()) is not None:
                count = min(count, room)
        return max(count, 0)

    def letter(self, crossing: Crossing) -> c.Handover:
        return self.mail.setdefault(crossing.peer, c.Handover())

    def _credit(self, stage: Stage, count: int) -> None:
        """Several at a time, so that a trickle costs no second commit for each record."""
        inlet, state = stage.operator, self.overview.stages[stage.id]
        assert isinstance(inlet, Inlet)
        state.outstanding += count
        if state.outstanding > inlet.slack:
            owed = self.letter(inlet).credits
            owed[inlet.other_end] = owed.get(inlet.other_end, 0) + state.outstanding
            state.outstanding = 0

    def _finish(self, stage: Stage, context: Context) -> None:
        """Once every replay before the stage has ended, close its windows and tell the next."""
        state, operator = context.state, stage.operator
        waits = isinstance(operator, Call) and state.outstanding
        if waits or len(state.ended) < len(set(stage.feeders)):
            return
        state.ended = []
        self.emit(stage, operator.finish(context))
        if isinstance(operator, Outlet):
            self.letter(operator).ended.append(operator.other_end)
        for way in stage.every_exit():
            if stage.id not in (ended := self.overview.stages[way.target.id].ended):
                ended.append(stage.id)

    def emit(self, stage: Stage, items: Items) -> None:
        if not items:
            return
        context, _ = self.open(stage)
        items = assigned(stage.mappings, items, context)
        if (fields := stage.fields) is not None:
            items = [(time, {name: each.get(name) for name in fields}) for time, each in items]
        context.counters.emitted += len(items)
        if stage.part_of is None:
            figures.note_recent(context.state, items)
        if stage.is_end:
            self.turn.outputs.append((stage.id, list(items)))
        for way, routed in routes(stage, items, context):
            if routed:
                target, waiting = self.open(way.target)
                target.counters.received += len(routed)
                waiting.add(
                    as_first(routed) if way.is_first else routed, bool(way.target.feeders[1:])
                )
                self._note_origin(way.target, len(routed), self.origin)

    def end(self) -> None:
        is_changing = (self.departure and self.departure.end()) or self.overview.inheritance
        for stage, (context, waiting) in self.opened.items():
            waiting.put_away()
            if origins := context.state.origins:
                drops_new = stage.buffer.overflow in ("drop-new", "drop-tail")
                ages.trim(origins, len(waiting), -1 if drops_new else 0)
            losses.report(context, stage.part_of or stage.id)
            figures.note_rate(context.state, self.turn.now)
        saved = self.overview.stages
        has_backlog = (
            bool(is_changing)
            or any(state.buffered for state in saved.values())
            or any(saved[stage.id].outstanding for stage in self.unit.callers)
        )
        if has_backlog and not self.overview.has_backlog:
            self.states[BACKLOG_KEY] = Backlog()
        elif self.overview.has_backlog and not has_backlog:
            del self.states[BACKLOG_KEY]
        self.overview.has_backlog = has_backlog
        base = self.unit.fragment.base
        self.turn.sends += [(base + peer, letter) for peer, letter in self.mail.items()]
