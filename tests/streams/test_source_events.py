"""Events of ordinary processes that fire on a source."""

import pytest

from support.pipelines import deployed, flows, iot, lanes, package, timed
from support.snippets import element, model
from support.source_events import HOT, event, finish_all, started, starting, waiting


@pytest.fixture(params=["memory", "store"])
def store(request, tmp_path):
    return tmp_path / "state.db" if request.param == "store" else None


def test_a_repeated_reading_opens_no_duplicate_at_once_or_later(store):
    with deployed(starting(HOT), store=store) as engine:
        engine.feed("alarm", timed(20, 35, 36, 37))
        finish_all(engine)
        engine.feed("alarm", timed(38))
        engine.advance(7200)
        assert started(engine) == [35]
        engine.feed("alarm", timed(20, 39))
        assert started(engine) == [35, 39]


def test_a_start_has_hysteresis_over_a_window():
    window = iot("window", {"value": "mean(value)"}, size=2)
    trigger = iot("trigger", condition="value > 30", reset="value < 28")
    with deployed(starting(window, trigger)) as engine:
        for pair in ((40, 10), (31, 33), (29, 29), (35, 35), (27, 27), (34, 34)):
            engine.feed("alarm", timed(*pair))
            finish_all(engine)
        assert started(engine) == [32, 34]


def test_each_key_has_one_active_instance_across_versions():
    readings = [{"t": 0, "value": 40, "wildcards": [name]} for name in ("north", "south", "north")]
    with deployed(starting(HOT, key="wildcards[1]")) as engine:
        engine.feed("alarm", readings)
        engine.deploy(package(starting(HOT, key="wildcards[1]", work="other")))
        engine.feed("alarm", [*readings, {"t": 0, "value": 40, "wildcards": ["east"]}])
        found = [(each.business_key, each.jobs[0].element) for each in engine.instances()]
        assert found == [("north", "act"), ("south", "act"), ("east", "other")]


def test_a_catch_without_a_match_takes_the_first_reading_of_any_key():
    readings = [{"t": 0, "value": value, "id": value} for value in (20, 35, 40)]
    with deployed(waiting(HOT, key="id")) as engine:
        instance = engine.start("p")
        engine.feed("wait", readings)
        assert (instance.state, instance.variables["wait"]["key"]) == ("COMPLETED", 35)


def test_silence_starts_an_instance_on_the_readings_own_time():
    with deployed(starting(iot("silence", after="PT30S"))) as engine:
        engine.feed("alarm", [{"t": t} for t in (10, 20, 45, 200)])
        (instance,) = engine.instances()
        assert instance.variables["alarm"] == {"silent": True, "since": "1970-01-01T00:00:45Z"}
        assert instance.history[0].time == 75


def test_a_device_that_never_speaks_is_silent_for_every_token_that_comes():
    with deployed(waiting(iot("silence", after="PT30S"))) as engine:
        engine.feed("wait", [])
        engine.advance(100)
        instance = engine.start("p")
        engine.advance(30)
        assert instance.state == "COMPLETED"


def test_a_catch_fires_for_all_who_wait_even_if_the_condition_held_before(store):
    with deployed(waiting(HOT, result="seen"), store=store) as engine:
        engine.feed("wait", timed(35))
        instances = [engine.start("p"), engine.start("p")]
        assert [each.state for each in instances] == ["RUNNING"] * 2
        engine.feed("wait", timed(36))
        assert [each.variables["seen"]["value"] for each in instances] == [36, 36]


def test_match_chooses_the_key_that_an_instance_hears(store):
    with deployed(waiting(HOT, key="id", match="tower"), store=store) as engine:
        instances = [engine.start("p", {"tower": tower}) for tower in (1, "1", 2)]
        engine.feed("wait", [{"t": 0, "id": 1, "value": 40}])
        assert [each.state for each in instances] == ["COMPLETED", "COMPLETED", "RUNNING"]


def test_an_old_versions_catch_still_fires_and_on_its_own_condition(store):
    with deployed(waiting(HOT), store=store) as engine:
        old = engine.start("p")
        engine.deploy(package(waiting(iot("trigger", condition="value > 10"))))
        new = engine.start("p")
        engine.feed("wait", timed(20))
        assert (old.state, new.state) == ("RUNNING", "COMPLETED")
        engine.feed("wait", timed(40))
        assert old.state == "COMPLETED"


@pytest.mark.parametrize(("interrupts", "fired"), [("true", 1), ("false", 2)])
def test_a_boundary_event(interrupts, fired):
    where = f'attachedToRef="work" cancelActivity="{interrupts}"'
    body = element("userTask", id="work") + event("boundaryEvent", "hot", HOT, attributes=where)
    with deployed(model(body + element("task", id="cool") + flows("hot cool"))) as engine:
        instance = engine.start("p")
        engine.feed("hot", timed(35, 36, 20, 37))
        assert instance.completed.count("cool") == fired
        assert len(instance.jobs) == fired - 1


def test_a_source_races_a_timer_after_an_event_based_gateway():
    timer = "<timerEventDefinition><timeDuration>PT1M</timeDuration></timerEventDefinition>"
    body = element("eventBasedGateway", id="race") + event("intermediateCatchEvent", "hot", HOT)
    body += element("intermediateCatchEvent", inside=timer, id="late") + flows(
        "race hot", "race late"
    )
    with deployed(model(body)) as engine:
        first = engine.start("p")
        engine.feed("hot", [{"t": 50, "value": 35}])
        second = engine.start("p")
        engine.feed("hot", [{"t": 120, "value": 35}])
        assert (first.completed[-1], second.completed[-1]) == ("hot", "late")


def test_an_event_sub_process_starts_on_a_source():
    start = event("startEvent", "hot", HOT, attributes='isInterrupting="false"')
    inside = start + element("task", id="note") + flows("hot note")
    sub = element("subProcess", "", 'triggeredByEvent="true"', inside, "sub")
    with deployed(model(element("userTask", id="work") + sub)) as engine:
        instance = engine.start("p")
        engine.feed("hot", timed(35, 20, 37))
        assert instance.completed.count("note") == 2


def test_the_source_runs_in_its_own_lane_even_where_the_token_does_not():
    split = lanes({"cloud": "gpu"}, cloud="work", field="hot")
    boundary = event("boundaryEvent", "hot", HOT, attributes='attachedToRef="work"')
    diagram = model(split + element("userTask", id="work") + boundary)
    field = package(diagram).plans["p"].fragments[1]
    assert (field.requires, field.nodes, field.work) == (("device=hot",), (), ("hot",))
    with deployed(diagram) as engine:
        instance = engine.start("p")
        engine.feed("hot", timed(35))
        assert instance.state == "COMPLETED"
        assert {each.lane for each in engine.operators("p")} == {"field"}
