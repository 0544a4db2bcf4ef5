"""Read the body and the headers of a device's reply (RFC 9110 and RFC 9111)."""

import gzip
import io
import re
import zlib
from datetime import UTC
from email.message import Message
from email.utils import parsedate_to_datetime

from requests import Response

from bpmn_iot.connectors.calls import INVALID, SensorError

MAX_RETRY_AFTER = 3600.0

_CHUNK_BYTES = 65536
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)


def content_type(response: Response) -> tuple[str | None, str | None]:
    """The media type and the charset that the reply declares."""
    message = Message()
    message["Content-Type"] = header = response.headers.get("Content-Type", "")
    name = header.partition(";")[0].strip().lower()
    return name if _MEDIA_TYPE.fullmatch(name) else None, message.get_content_charset() or None


def age(response: Response) -> float:
    """For how many seconds caches have held the reply (RFC 9111, section 5.1)."""
    first = response.headers.get("Age", "").partition(",")[0].strip()
    return float(first) if first.isdecimal() else 0.0


def retry_after(response: Response, now: float) -> float | None:
    """How many seconds the device asks us to wait, if it does."""
    header = response.headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return min(float(header), MAX_RETRY_AFTER)
    if (until := _date(header)) is None:
        return None
    # The date is by the device's clock, which may be wrong, and so is the reply's own date.
    sent = _date(response.headers.get("Date", ""))
    since = sent if sent is not None and sent <= until else now
    return min(max(until - since, 0.0), MAX_RETRY_AFTER)


def body(response: Response, limit: int) -> bytes:
    """The whole content, unpacked. Raises SensorError if it has over `limit` bytes."""
    too_large = SensorError(INVALID, f"expected a reply of at most {limit:,} bytes, found more")
    if (response.raw.length_remaining or 0) > limit:
        raise too_large
    data = bytearray()
    while chunk := response.raw.read(_CHUNK_BYTES, decode_content=False):
        data += chunk
        if len(data) > limit:
            raise too_large

    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return bytes(data)
    if encoding not in ("gzip", "x-gzip"):
        raise SensorError(INVALID, f"expected a plain or gzip reply, found one in {encoding}")
    # Unlike urllib3's decoder, this notices a stream that ends early.
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SensorError(INVALID, "its gzip reply is damaged or cut short") from None
    if len(plain) > limit:
        raise too_large
    return plain


def _date(header: str) -> float | None:
    try:
        date = parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
