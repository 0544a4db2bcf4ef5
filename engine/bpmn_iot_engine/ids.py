"""Ids carry the address of the fragment that answers for them, so routing needs no look-up.

An instance is `UNIQUE-HOME`. A job or incident is `INSTANCE.ADDRESS.KEY`.
"""

import re

from bpmn_iot_engine.errors import NotFound

_PART = re.compile(r"([0-9a-f]+-[0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,18})")
_INSTANCE = re.compile(r"[0-9a-f]+-([0-9]{1,9})")


def instance_id(unique: str, home: int) -> str:
    return f"{unique}-{home}"


def part_id(instance: str, address: int, key: int) -> str:
    return f"{instance}.{address}.{key}"


def unknown(what: str, identifier: str) -> NotFound:
    """The rejection for an `instance`, or for a `job` or `incident`, which may be over."""
    adjective = "" if what == "instance" else "open "
    return NotFound(f"{what}-not-found", f"There is no {adjective}{what} {identifier!r}.")


def is_instance_id(key: str) -> bool:
    return bool(_INSTANCE.fullmatch(key))


def home_of(instance: str) -> int:
    if not (match := _INSTANCE.fullmatch(instance)):
        raise unknown("instance", instance)
    return int(match[1])


def home_of_known(instance: str) -> int:
    """The same without the check, for an id that was made here."""
    return int(instance.partition("-")[2])


def locate(what: str, identifier: str) -> tuple[str, int, int]:
    """The instance, address and key of a job or incident."""
    if not (match := _PART.fullmatch(identifier)):
        raise unknown(what, identifier)
    return match[1], int(match[2]), int(match[3])
