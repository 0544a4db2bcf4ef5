"""When an edge learns that its clock was wrong, all that it has timed goes on by the right time."""

import time

import pytest

from bpmn_iot_engine import timers
from bpmn_iot_engine.clock_correction import Correction
from edge.sites import only_job, rows, split, timer
from support.devices import ScriptedDevice, status
from support.laned import extension, node
from support.servers import wait_until

HOUR = 3_600
AHEAD, BEHIND = 2 * HOUR, -2 * HOUR
either_way = pytest.mark.parametrize("wrong", [AHEAD, BEHIND])
CATCH = node("intermediateCatchEvent", "catch", '<messageEventDefinition messageRef="m"/>')


class Shifted:
    def __init__(self, seconds=0):
        self.seconds = seconds

    def now(self):
        return time.time() + self.seconds


def boot_wrong(site, wrong, **settings):
    """Start the edge without a link, this many seconds off the cluster's time."""
    site.line.cut()
    if wrong < 0:
        # It was switched off for that long, and its machine has no battery.
        site.edge.stop()
        site.cloud.server.clock = Shifted(-wrong)
    return site.start_edge(clock=Shifted(max(wrong, 0)), **settings)


def learn(site):
    site.line.mend()
    right = site.cloud.server.clock
    wait_until(lambda: abs(site.edge.server.clock.now() - right.now()) < 60, "it has the time")
    wait_until(lambda: site.link()["connected"])


def left(edge, sql, *values):
    """The seconds until a stored time."""
    with edge.server.database.read() as connection:
        ((moment,),) = connection.rows(sql, values)
    return pytest.approx(moment - edge.server.clock.now(), abs=120)


def local(path, *nodes, **options):
    return split(path, path, *nodes, **options)


@either_way
def test_a_start_timer_goes_on_at_once_and_after_a_restart(site, wrong):
    cycle = "<timerEventDefinition><timeCycle>R/PT0.2S</timeCycle></timerEventDefinition>"
    site.join(local("start end", node("startEvent", "start", cycle)))

    def ticks_on():
        before = rows(site.edge, "instance")
        return wait_until(lambda: (count := rows(site.edge, "instance")) > before + 1 and count)

    ticks_on()
    boot_wrong(site, wrong)
    before = ticks_on()
    learn(site)
    # None is made up for the hours that the clock has jumped over.
    assert ticks_on() < before + 500
    newest = site.edge.items("instances")[0]["id"]
    site.line.cut()
    site.start_edge()
    ticks_on()
    assert site.edge.items("instances")[0]["id"] > newest


@either_way
def test_a_duration_keeps_its_length_and_an_earlier_timer_its_time(site, wrong):
    _, edge = site.join(local("start pause end", timer("pause", "PT5H")))
    earlier = edge.start()
    edge = boot_wrong(site, wrong)
    meanwhile = edge.start()
    learn(site)
    due = "SELECT due FROM timer WHERE key = ?"
    assert left(edge, due, meanwhile) == 5 * HOUR
    assert left(edge, due, earlier) == 5 * HOUR + min(wrong, 0)
    site.settle()
    assert left(site.cloud, due, meanwhile) == 5 * HOUR


@either_way
def test_back_offs_locks_and_messages_keep_their_length(site, wrong):
    work = node("serviceTask", "work")
    far = split("start catch end", "", CATCH, process="far", before='<message id="m" name="far"/>')
    cloud, _ = site.join(
        local("start work catch end", work, CATCH, before='<message id="m" name="near"/>'), far
    )
    edge = boot_wrong(site, wrong)
    failed, locked = (only_job(edge, edge.start()) for _ in range(2))
    edge.client.post("jobs", failed, "fail", message="busy", backoffSeconds=1_800)
    edge.client.post("jobs", locked, "lock", worker="w", lockSeconds=1_800)
    for name in ("near", "far"):
        edge.client.post("messages", name=name, ttlSeconds=1_800)
    learn(site)
    assert left(edge, "SELECT not_before FROM job WHERE id = ?", failed) == 1_800
    assert left(edge, "SELECT locked_until FROM job WHERE id = ?", locked) == 1_800
    assert left(edge, "SELECT due FROM timer") == 1_800
    site.settle()
    assert left(cloud, "SELECT due FROM timer") == 1_800


def test_an_order_does_not_expire_because_the_clock_was_behind(site):
    with ScriptedDevice(*[status(503)] * 100) as valve:
        settings = f'address="{valve.url}" value="true" retries="100" backoff="PT0.02S"'
        write = node("serviceTask", "shut", extension(f"<iot:actuatorTask {settings}/>"))
        site.join(local("start shut end", write))
        instance = boot_wrong(site, BEHIND).start()
        wait_until(lambda: valve.requests)
        learn(site)
        for _ in range(2):
            tries = len(valve.requests)
            wait_until(lambda tries=tries: len(valve.requests) > tries)
            assert site.edge.instance(instance)["active"] == ["shut"]
            assert not site.edge.items("incidents")
            site.start_edge()


def test_without_a_link_it_follows_a_machine_that_has_learnt_the_time(site):
    site.join(local("start pause end", timer("pause", "PT5H")))
    site.line.cut()
    edge = site.start_edge(clock=(machine := Shifted(AHEAD)))
    edge.start()
    machine.seconds = 0
    wait_until(lambda: abs(edge.server.clock.now() - time.time()) < 60)
    assert left(edge, "SELECT due FROM timer") == 5 * HOUR


NOON = 1_800_014_400.0


@pytest.mark.parametrize(
    ("cycle", "step", "following"),
    [
        # It fired at what it took for 12:00, and that is yet to come.
        ("0 12 * * *", -2 * HOUR, NOON),
        # Three seconds early is no reason to fire twice.
        ("0 12 * * *", -3, NOON + 24 * HOUR),
        ("R/PT1H", -2.5 * HOUR, NOON - 2 * HOUR),
        # It has fired for 12:00, so only its remaining firings are left.
        ("R30/PT1H", -2.5 * HOUR, NOON - 1.5 * HOUR),
    ],
)
def test_a_cycle_that_ran_ahead_goes_back_to_the_right_time(cycle, step, following):
    schedule = timers.following(timers.first("cycle", cycle, "UTC", NOON - 20 * HOUR), NOON)
    correction = Correction(since=NOON - 3 * HOUR, step=step)
    assert correction.of_schedule(schedule, NOON + 1 + step).due == following
