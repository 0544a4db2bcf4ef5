"""What release 0.1.0 has stored under a key with a no-break space is found under either space."""

import lzma

import pytest

from bpmn_iot import Engine, VirtualClock
from upgrades.spaced_keys import KEYS, STORE


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "store.db").write_bytes(lzma.decompress(STORE.read_bytes()))
    with Engine(tmp_path / "store.db", VirtualClock()) as engine:
        yield engine
        assert engine.losses() == []


@pytest.fixture(params=[str, lambda key: " ".join(key.split())], ids=["as stored", "plain"])
def spelt(request):
    return request.param


def running(engine, process):
    return [
        each for each in engine.instances() if (each.process, each.state) == (process, "RUNNING")
    ]


def test_a_message_reaches_the_instance_that_waited(engine, spelt):
    assert len(running(engine, "repair")) == len(KEYS)
    assert {engine.publish("fixed", spelt(key)) for key in KEYS.values()} == {"delivered"}
    assert running(engine, "repair") == []
    # No subscription is left, and the channel does not wait for a message to come back.
    assert engine.publish("fixed", spelt(KEYS["short"])) == "buffered"
    assert engine.start("repair", {"pump": KEYS["short"]}).state == "COMPLETED"


def test_a_reading_reaches_the_instance_whose_match_it_fits(engine, spelt):
    assert len(running(engine, "fill")) == len(KEYS)
    engine.feed("level", [{"pump": spelt(key), "value": 2} for key in KEYS.values()])
    assert running(engine, "fill") == []


def test_a_buffered_message_reaches_an_instance_that_comes_later(engine, spelt):
    assert engine.start("repair", {"pump": spelt("early\u00a01")}).variables["heard"]


def test_a_held_key_starts_its_next_instances_one_at_a_time(engine, spelt):
    assert engine.publish("fault", spelt("fridge\u00a01"), {"number": 3}) == "buffered"
    for number in (1, 2, 3):
        (ticket,) = running(engine, "ticket")
        assert ticket.variables["number"] == number
        engine.complete(ticket.jobs[0].id)
    assert running(engine, "ticket") == []
