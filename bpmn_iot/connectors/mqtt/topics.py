"""Topic names and filters (MQTT 5, section 4.7)."""

import re

from bpmn_iot.connectors.calls import Call
from bpmn_iot.connectors.paths import fill, only, wrong_path

_MAX_BYTES = 65_535
_SHARED = re.compile(r"^\$share/[^/+#]+/")
_FILTER = re.compile(r"(?:(?:\+|[^/+#]*)/)*(?:[+#]|[^/+#]*)")
_as_level = only(r"[^/+#$][^/+#]*", "one topic level, without / + # or a leading $")


def topic_of(call: Call) -> str:
    topic = fill(call.path, call.parameters, _as_level)
    if not _is_text(topic) or "+" in topic or "#" in topic:
        raise wrong_path("a topic without wildcards, such as plant/boiler/temp", topic)
    return topic


def matcher(topic_filter: str) -> re.Pattern[str]:
    """Matches the filter's topics, with a group for each wildcard. See `without_dots`."""
    if not (_is_text(topic_filter) and _FILTER.fullmatch(topic_filter)):
        expected = "a topic filter such as plant/+/temp, where + is a level and # the last"
        raise wrong_path(expected, topic_filter)
    pattern = re.escape(_SHARED.sub("", topic_filter)).replace(r"\+", "([^/]*)")
    pattern = pattern.replace(r"\.", "[./]")
    # a/# matches a, too.
    return re.compile(pattern.replace(r"/\#", "(?:/(.*))?").replace(r"\#", "(.*)"), re.DOTALL)


def without_dots(topic: str) -> str:
    """The topic as RabbitMQ sends it, which takes a dot for a slash."""
    return topic.replace(".", "/")


def as_filtered(topic_filter: str, matched: re.Match[str]) -> str:
    """The matched topic, with the dots that its filter has."""
    wildcards = iter(matched.groups())
    levels = _SHARED.sub("", topic_filter).split("/")
    spelt = (next(wildcards) if level in ("+", "#") else level for level in levels)
    return "/".join(level for level in spelt if level is not None)


def _is_text(topic: str) -> bool:
    # A broker may drop the whole connection over a control character.
    return topic.isprintable() and 0 < len(topic.encode()) <= _MAX_BYTES
