"""The last stage of an event's source, which makes the event occur in an ordinary process."""

from bpmn_iot_engine.commands import Broadcast, Message
from bpmn_iot_engine.feel import Expression
from bpmn_iot_engine.model import MessageEvent, Node, SignalEvent
from bpmn_iot_engine.router import router_for
from bpmn_iot_engine.streams.context import Context, Items, Operator
from bpmn_iot_engine.streams.ends import publish
from bpmn_iot_engine.streams.keys import key_text, keyed
from bpmn_iot_engine.streams.model import source_channel


class Fire(Operator):
    """Makes an event of an ordinary process occur."""

    kind = "event"

    def __init__(self, node: Node, key: Expression | None, repeats: bool) -> None:
        assert node.source
        self.event, self.result = node.events[0], node.source.result or node.id
        self.key, self.repeats = key, repeats
        self.only_key = node.source.device or node.id

    def process(self, items: Items, context: Context) -> Items:
        event, version, fired = self.event, context.fragment.version.number, set()
        for (_, record), found in zip(*keyed(self.key, items, context), strict=True):
            key, variables = key_text(found), {self.result: record}
            if isinstance(event, SignalEvent) and not event.key:
                # Without a match, all keys reach the same tokens.
                key = ""
            # The first of a step starts the instance, or ends the wait. Others would find nobody.
            if key in fired and not self.repeats:
                continue
            fired.add(key)
            if isinstance(event, MessageEvent):
                # It has expired already, so it is never kept for when the key is free again.
                publish(Message(event.name, key or self.only_key, variables, 0), context)
            elif isinstance(event, SignalEvent):
                channel = source_channel(version, key)
                signal = Broadcast(event.name, variables, key=channel)
                context.turn.sends.append((router_for(event.name, channel), signal))
        return items
