"""State by key, spread over a fixed number of rows and bounded by forgetting idle keys."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, Generic, TypeVar
from zlib import crc32

from bpmn_iot_engine.feel import Expression
from bpmn_iot_engine.feel.values import show
from bpmn_iot_engine.feel.written import with_plain_spaces
from bpmn_iot_engine.streams.columns import all_of_type, column, field_name
from bpmn_iot_engine.streams.context import Context, Items, Operator
from bpmn_iot_engine.streams.model import Keyed
from bpmn_iot_engine.streams.state import Entry, Group

# Fixed for good: stored keys are found by it.
GROUPS = 64
# That of a message's key, which a record's key may become.
MAX_KEY_LENGTH = 500

E = TypeVar("E", bound=Entry)


def key_text(key: Any) -> str:
    """A number stands for its digits."""
    return str(key) if type(key) is str or type(key) is int else show(key)


def keyed(key: Expression | None, items: Items, context: Context) -> tuple[Items, list[Any]]:
    """The records that have a key, and their keys. The others are counted as errors."""
    if key is None:
        return items, list(repeat("", len(items)))
    keys = column(key, items, context)
    if _are_plain(keys):
        return items, keys
    kept, usable = [], []
    for item, value in zip(items, keys, strict=True):
        if value is None:
            context.fail(f"The key `{key.text}` is null in a record of {fields(item[1])}.")
        elif len(text := key_text(value)) > MAX_KEY_LENGTH:
            context.fail(f"The key `{key.text}` has more than {MAX_KEY_LENGTH} characters.")
        elif "\0" in text:
            context.fail(f"The key `{key.text}` holds a NUL, which no store can index.")
        else:
            kept.append(item)
            as_text = type(value) in (str, list, dict)
            usable.append(with_plain_spaces(text) if as_text else value)
    return kept, usable


def _are_plain(keys: list[Any]) -> bool:
    """Whether all are whole numbers, or all are text that a key may be."""
    try:
        text = "".join(keys)
    except TypeError:
        return all_of_type(int, keys)
    if not text.isascii() and with_plain_spaces(text) != text:
        return False
    return "\0" not in text and max(map(len, set(keys)), default=0) <= MAX_KEY_LENGTH


def fields(record: dict[str, Any]) -> str:
    return f"the fields {', '.join(record)}" if record else "no fields"


class KeyedOperator(Operator, Generic[E]):
    entry_type: type[E]

    def __init__(self, settings: Keyed) -> None:
        self.key, self.max_keys = settings.key, settings.max_keys
        self.key_name = (field_name(self.key) or "key") if self.key else None

    def label(self, entry: Entry) -> dict[str, Any]:
        """The start of a record that speaks of this key."""
        return {} if self.key_name is None else {self.key_name: entry.key}

    def find(self, key: Any, context: Context) -> E | None:
        entry: E | None = context.entries.get(key)
        if entry is None:
            text = key if type(key) is str else key_text(key)
            if (number := _group_of(text)) in context.state.groups:
                entries = context.groups.get(number) or _entries(number, context)
                if (entry := entries.pop(text, None)) is not None:
                    entries[text] = context.entries[key] = entry
        return entry

    def entry(self, key: Any, context: Context) -> E:
        return self.find(key, context) or self._add(key, context)

    def _add(self, key: Any, context: Context) -> E:
        state, text = context.state, key_text(key)
        number = _group_of(text)
        if state.keys >= self.max_keys:
            self._evict(number, context)
        if number not in state.groups:
            state.groups[number] = 0
            context.states[f"{context.prefix}{number}"] = Group({})
        entry = _entries(number, context)[text] = context.entries[key] = self.entry_type(key)
        state.groups[number] += 1
        state.keys += 1
        return entry

    def _evict(self, near: int, context: Context) -> None:
        """From the newcomer's own group if it can be, which has to be written anyway."""
        groups = context.state.groups
        number = near if near in groups else max(groups, key=groups.__getitem__)
        oldest = next(iter(_entries(number, context).values()))
        self.remove(oldest, context)
        context.counters.evicted += 1
        context.explain(f"There are over {self.max_keys:,} keys, so idle ones are forgotten.")

    def remove(self, entry: E, context: Context) -> None:
        state, text = context.state, key_text(entry.key)
        number = _group_of(text)
        del _entries(number, context)[text]
        # It may be known under several spellings, such as 7 and "7".
        context.entries.clear()
        state.keys -= 1
        state.groups[number] -= 1
        if not state.groups[number]:
            del state.groups[number]
            del context.states[f"{context.prefix}{number}"]

    def every(self, context: Context) -> Iterator[E]:
        """In the order of their keys. Entries may be removed on the way."""
        found: dict[str, E] = {}
        for number in context.state.groups:
            found |= _entries(number, context)
        return (found[text] for text in sorted(found))


def _group_of(text: str) -> int:
    return crc32(text.encode()) % GROUPS


def _entries(number: int, context: Context) -> dict[str, Any]:
    if not (entries := context.groups.get(number)):
        entries = context.groups[number] = context.states.get(f"{context.prefix}{number}").entries
    return entries
