from bpmn_iot.connectors import Device, Payload, buffered
from bpmn_iot.connectors.buffered import PayloadFeed, PolledFeed
from bpmn_iot.connectors.health import Health
from support.servers import wait_until

DEVICE = Device("broker", "mqtt://127.0.0.1:1", username="plant", password="sesame-1")


def test_a_run_of_like_losses_is_counted_in_full_and_logged_once(caplog):
    clock = [0]
    health = Health(DEVICE, lambda: clock[0])
    for number in range(1, 4):
        health.lost(f"{number} readings of 'tank/{number}' are gone", number)
    health.lost("sesame-1 has lapsed")
    state = health.snapshot()
    assert (state.dropped, state.errors, state.last_error) == (7, 0, "*** has lapsed")
    assert caplog.messages == [
        "Device broker: 1 readings of 'tank/1' are gone",
        "Device broker: *** has lapsed",
    ]
    for clock[0] in (400, 800):
        health.lost("9 readings of 'tank/1' are gone", 9)
    assert len(caplog.messages) == 3 and "(14 more since" in caplog.messages[2]


def test_a_feed_reports_a_loss_in_its_next_batch_alone():
    class Quiet(PayloadFeed):
        def listen(self):
            self.closed.wait()

    feed = Quiet(Health(DEVICE, lambda: 0))
    feed.lost("the queue ran over", 2)
    feed.lost("the queue ran over", 3)
    first, second = feed.poll(1, 0), feed.poll(1, 0)
    feed.close()
    assert (first.dropped, first.failures, str(first.fault)) == (5, 0, "the queue ran over")
    assert (second.dropped, second.fault) == (0, None)
    assert feed.health.snapshot().dropped == 5


def test_polls_that_a_full_buffer_skips_are_counted(monkeypatch):
    monkeypatch.setattr(buffered, "MAX_MESSAGES", 2)
    feed = PolledFeed(lambda: Payload(b"1"), 0.01, Health(DEVICE, lambda: 0))
    wait_until(lambda: feed.health.snapshot().dropped >= 3)
    batch = feed.poll(10, 0)
    feed.close()
    assert (len(batch.records), batch.dropped >= 3) == (2, True)
