"""Many steps for the price of one.

While a token is the only one that moves, all that happens to it is known in advance, up to the
first step that reads a variable or waits. So those steps are rehearsed once, on an empty scope,
and later tokens take the outcome. The history and its order are just what the steps would give.
"""

from collections import deque

from bpmn_iot_engine.commands import Origin
from bpmn_iot_engine.interpreter.program import Shortcut, Step
from bpmn_iot_engine.interpreter.run import Run
from bpmn_iot_engine.state import ROOT, Activation

# A loop of plain tasks has no end.
MAX_LENGTH = 64


def rehearse(first: Step, like: Run) -> Shortcut:
    """The outcome holds wherever the agenda is empty and no token waits at a join of the scope."""
    scope = Activation(ROOT, "", ROOT)
    agenda = deque([(first, scope)])
    run = Run(like.fragment, like.state, like.turn, like.elements, {}, 0, agenda)
    run.origin, length = Origin(0), 0
    while agenda and agenda[0][0].foreseeable and length < MAX_LENGTH:
        agenda.popleft()[0].act(run, scope)
        scope.tokens -= 1
        length += 1
    queued = [step for step, _ in agenda]
    first.shortcut = Shortcut(
        length, run.history, scope.tokens, scope.joins, queued, not run.origin
    )
    return first.shortcut
