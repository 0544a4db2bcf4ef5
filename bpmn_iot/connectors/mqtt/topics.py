"""Topic names (MQTT 5, section 4.7)."""

from bpmn_iot.connectors.calls import Call
from bpmn_iot.connectors.paths import fill, only, wrong_path
from bpmn_iot.connectors.topic_filters import is_text

_as_level = only(r"[^/+#$][^/+#]*", "one topic level, without / + # or a leading $")


def topic_of(call: Call) -> str:
    topic = fill(call.path, call.parameters, _as_level)
    if not is_text(topic) or "+" in topic or "#" in topic:
        raise wrong_path("a topic without wildcards, such as plant/boiler/temp", topic)
    return topic


def without_dots(topic: str) -> str:
    """The topic as RabbitMQ sends it, which takes a dot for a slash."""
    return topic.replace(".", "/")
