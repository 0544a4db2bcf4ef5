"""The stages of a sensor start event: they start instances, and withdraw the firings that wait.

A firing whose key is held waits in that key's router (../firings.py) for as long as it stands:

- a trigger's, until the trigger is reset;
- a silence's, until the key is heard of again;
- one without a condition, until a newer reading or window takes its place.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bpmn_iot_engine.commands import Firing, Message, Publish, Recall, Variables, Withdraw
from bpmn_iot_engine.feel import Expression
from bpmn_iot_engine.model import MessageEvent, Node
from bpmn_iot_engine.router import ROUTER_ADDRESSES, router_for
from bpmn_iot_engine.streams import model
from bpmn_iot_engine.streams.context import Context, Items
from bpmn_iot_engine.streams.events import Fire
from bpmn_iot_engine.streams.keys import key_text, keyed
from bpmn_iot_engine.streams.operators import Silence, Trigger


class Start(Fire):
    """The last stage of a start event."""

    def __init__(self, node: Node, key: Expression | None) -> None:
        super().__init__(node, key)
        assert node.source and isinstance(node.events[0], MessageEvent)
        self.name = node.events[0].name
        self._only_key = node.source.device or node.id

    def begin(self, context: Context) -> None:
        if not self.has_trigger:
            self.recall(None, context)

    def recall(self, trigger: str | None, context: Context) -> None:
        """Ask for the firings that an earlier version has left waiting."""
        if context.fragment.version.number > 1:
            recall = Recall(self.name, context.fragment.address, trigger)
            context.turn.sends += [(router, recall) for router in ROUTER_ADDRESSES]

    def fire(self, items: Items, context: Context, silence: bool = False) -> None:
        """Of a key's firings in one step, the first may start an instance and the last may wait."""
        kept: defaultdict[str, list[Variables]] = defaultdict(list)
        for (_, record), key in zip(*keyed(self.key, items, context), strict=True):
            kept[self._business_key(key)][1:] = [record]
        for key, records in kept.items():
            firing = Firing(key, context.turn.now, silence)
            for record in records:
                message = Message(self.name, key, {self.result: record}, 0, firing=firing)
                publish = Publish(message, from_model=True)
                context.turn.sends.append((router_for(self.name, key), publish))

    def withdraw(self, keys: Iterable[Any], context: Context, silence: bool = False) -> None:
        by_router: defaultdict[int, list[str]] = defaultdict(list)
        for key in map(self._business_key, keys):
            by_router[router_for(self.name, key)].append(key)
        for router, some in by_router.items():
            context.turn.sends.append((router, Withdraw(self.name, some, silence)))

    def _business_key(self, key: Any) -> str:
        return key_text(key) or self._only_key


class StartTrigger(Trigger):
    """It fires the event itself, so that a reset in the same batch comes after the firing."""

    def __init__(self, settings: model.Trigger, start: Start) -> None:
        super().__init__(settings)
        self._start = start

    def begin(self, context: Context) -> None:
        super().begin(context)
        self._start.recall(context.stage, context)

    def process(self, items: Items, context: Context) -> Items:
        items, keys = keyed(self.key, items, context)
        latched = []
        if context.state.keys:
            latched = [key for key in dict.fromkeys(keys) if self.find(key, context)]
        fired = super().process(items, context)
        self._start.fire(fired, context)
        latched += keyed(self.key, fired, context)[1]
        self._start.withdraw((key for key in latched if not self.find(key, context)), context)
        return fired


class StartSilence(Silence):
    def __init__(self, settings: model.Silence, start: Start) -> None:
        super().__init__(settings)
        self._start = start

    def process(self, items: Items, context: Context) -> Items:
        """A key without a running timer is new, or this or an old version has reported it."""
        items, keys = keyed(self.key, items, context)
        unknown = [key for key in dict.fromkeys(keys) if not self.find(key, context)]
        self._start.withdraw(unknown, context, silence=True)
        return super().process(items, context)

    def begin(self, context: Context) -> None:
        super().begin(context)
        if not self.key:
            # Its timer runs from now on, and the first reading would not look new.
            self._start.withdraw([""], context, silence=True)
