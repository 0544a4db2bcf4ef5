"""Functions of strings."""

from base64 import b64decode, b64encode
from decimal import Decimal
from typing import Any

import msgspec

from ..access import index_of_position
from ..errors import FeelError, FeelLimitError
from ..json_text import decode_json, encode_json
from ..limits import reserve_string, spend
from ..values import lift, show
from ..variables import to_variable
from .registry import builtin

builtin("string length(string: string)")(len)
builtin("upper case(string: string)")(str.upper)
builtin("lower case(string: string)")(str.lower)
builtin("trim(string: string)")(str.strip)
builtin("contains(string: string, match: string)")(str.__contains__)
builtin("starts with(string: string, match: string)")(str.startswith)
builtin("ends with(string: string, match: string)")(str.endswith)


@builtin("string(from: unlifted)")
def to_string(value: Any) -> str | None:
    return None if lift(value) is None else show(value)


@builtin("substring(string: string, start position: number, length?: integer?)")
def substring(text: str, position: Decimal, length: int | None = None) -> str | None:
    start = index_of_position(position, len(text))
    if start is None:
        return "" if position > len(text) else None
    if length is None:
        return text[start:]
    return text[start : start + length] if length >= 0 else None


@builtin("substring before(string: string, match: string)")
def substring_before(text: str, match: str) -> str:
    return text[: max(text.find(match), 0)]


@builtin("substring after(string: string, match: string)")
def substring_after(text: str, match: str) -> str:
    return text.partition(match)[2] if match else text


@builtin("string join(list: list, delimiter?: string?)")
def join(items: list[Any], delimiter: str | None = None) -> str | None:
    texts = [lift(item) for item in items if item is not None]
    if any(type(text) is not str for text in texts):
        return None
    delimiter = delimiter or ""
    reserve_string(sum(map(len, texts)) + len(delimiter) * max(len(texts) - 1, 0))
    return delimiter.join(texts)


@builtin("is blank(string: string)")
def is_blank(text: str) -> bool:
    return not text.strip()


@builtin("to base64(value: string)")
def to_base64(text: str) -> str:
    data = text.encode()
    reserve_string(len(data) * 4 // 3)
    return b64encode(data).decode()


@builtin("from base64(value: string)")
def from_base64(text: str) -> str:
    return b64decode(text, validate=True).decode()


@builtin("from json(value: string)")
def from_json(text: str) -> Any:
    spend(len(text) // 8)
    try:
        return to_variable(decode_json(text), keep_written=True)
    except RecursionError:
        raise FeelLimitError("the JSON text is nested too deeply") from None
    except FeelLimitError:
        raise
    except (msgspec.DecodeError, FeelError):
        return None


@builtin("to json(value: any)")
def to_json(value: Any) -> str | None:
    # Writing it as FEEL first pays for its size, however much of it is shared.
    show(value)
    try:
        return encode_json(to_variable(value)).decode()
    except FeelLimitError:
        raise
    except FeelError:
        return None
