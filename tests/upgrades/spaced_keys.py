"""A store in which work waits under keys with a no-break space. Release 0.1.0 has written it.

PYTHONPATH=tests python -m upgrades.spaced_keys
"""

import lzma
import tempfile
from pathlib import Path

from bpmn_iot import Engine, VirtualClock
from support.laned import diagram, extension, flows, node

STORE = Path(__file__).with_name("spaced_keys.db.xz")
KEYS = {"short": "pump\u00a07\u00a0", "long": "\u202f".join(["pump"] * 60), "paged": "tank\u00a01"}
_KEY = '<subscription xmlns="http://camunda.org/schema/zeebe/1.0" correlationKey="=pump"/>'


def _message(name):
    return f'<messageEventDefinition messageRef="{name}"/>'


def _diagrams():
    messages = node("message", "fixed", extension(_KEY), name="fixed")
    messages += node("message", "fault", name="fault")
    source = extension('<iot:source device="level" key="pump" match="=pump"/>')
    full = "<conditionalEventDefinition><condition>=value > 1</condition>"
    for process, first, middle in (
        ("repair", "", node("intermediateCatchEvent", "wait", _message("fixed"))),
        ("ticket", _message("fault"), node("userTask", "wait")),
        (
            "fill",
            "",
            node("intermediateCatchEvent", "wait", f"{source}{full}</conditionalEventDefinition>"),
        ),
    ):
        body = node("startEvent", "start", first), middle, node("endEvent", "end")
        yield process, diagram(*body, flows("start wait end"), before=messages, process=process)


def write(folder):
    with Engine(folder / "store.db", VirtualClock()) as engine:
        for process, xml in _diagrams():
            (folder / f"{process}.bpmn").write_bytes(xml)
            engine.deploy(folder / f"{process}.bpmn")
        for name, key in KEYS.items():
            variables = {"pump": key, "name": name, "bulk": "x" * 200_000 * (name == "paged")}
            engine.start("repair", variables)
            engine.start("fill", variables)
        engine.publish("fixed", "early\u00a01", {"heard": True})
        for number in (1, 2):
            engine.publish("fault", "fridge\u00a01", {"number": number})
    STORE.write_bytes(lzma.compress((folder / "store.db").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
