"""A device's wrong clock makes no wait deaf, and what the device has stored stays old."""

import pytest

from bpmn_iot import VirtualClock
from bpmn_iot.connectors import Device
from support.servers import LocalServer, wait_until
from support.source_events import HOT, guarded, waiting

NOW = 1_800_000_000.25


class Plant:
    def __init__(self, server, clock):
        self.server, self.clock = server, clock

    def begin(self):
        self.instance = self.server.start("p")
        wait_until(lambda: self.server.instance(self.instance)["active"])

    def reading(self, slow_by, value, **fields):
        return {"t": self.clock.now() - slow_by, "value": value, **fields}

    def push(self, *readings):
        reply = self.server.http.post("/api/v1/devices/probe/readings", json=readings)
        assert reply.status_code == 200

    def heard(self):
        wait_until(lambda: self.server.instance(self.instance)["ended"])
        return self.server.instance(self.instance)["variables"]["reading"]["value"]


@pytest.fixture
def plant(tmp_path):
    clock, devices = VirtualClock(NOW), {"probe": Device("probe", "push:")}
    with LocalServer(tmp_path / "state.db", clock=clock, devices=devices) as server:
        yield Plant(server, clock)


def deploy(plant, draw, **settings):
    plant.server.deploy(draw(HOT, device="probe", result="reading", **settings))


def test_a_boundary_event_hears_a_live_reading_whatever_its_time(plant):
    deploy(plant, guarded)
    for time in (NOW - 0.5, NOW - 120, NOW - 10**8, NOW + 3600, 0, "--", None):
        plant.begin()
        plant.push({"t": time, "value": 35})
        assert plant.heard() == 35


@pytest.mark.parametrize("slow_by", [0, 120])
def test_a_boundary_event_ignores_what_the_device_stored_before_the_wait(plant, slow_by):
    deploy(plant, guarded)
    plant.begin()
    plant.clock.advance(30)
    stored = [(60, 35), (20, 36), (0, 20)]
    plant.push(*(plant.reading(slow_by + age, value) for age, value in stored))
    assert plant.heard() == 36


def test_one_devices_clock_does_not_date_anothers_reading(plant):
    deploy(plant, guarded, key="id")
    plant.begin()
    plant.push(plant.reading(120, 35, id="a"), plant.reading(0, 20, id="b"))
    assert plant.heard() == 35


def test_a_catch_hears_a_clock_that_is_a_little_slow_or_fast(plant):
    deploy(plant, waiting)
    for slow_by in (1.5, -3600):
        plant.begin()
        plant.push(plant.reading(slow_by, 35))
        assert plant.heard() == 35


def test_a_catch_hears_a_clock_that_has_shown_itself_to_be_slow(plant):
    deploy(plant, waiting)
    plant.push(plant.reading(120, 20))
    plant.clock.advance(10)
    plant.begin()
    plant.push(plant.reading(121, 35))
    assert plant.heard() == 35


def test_a_catch_does_not_take_an_upload_for_a_slow_clock(plant):
    deploy(plant, waiting)
    plant.begin()
    for second in range(20):
        plant.push({"t": NOW - 600 + second, "value": 35})
        plant.clock.advance(0.3)
    plant.push(plant.reading(0, 36))
    assert plant.heard() == 36
    assert plant.server.client.get("pipelines", "p")["late"] == 20
