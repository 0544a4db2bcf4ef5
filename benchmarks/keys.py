"""What a reading costs among few keys and among many, on a store."""

import random
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import models
from benchmarks.results import Report, figure, require, table
from bpmn_iot import Engine, VirtualClock

COUNTS, BATCH = (1_000, 250_000), 1_000
OPERATORS = {
    "Time window": (
        '<iot:window size="PT1H" key="sensor"><iot:output name="mean" value="mean(value)"/>'
        "</iot:window>"
    ),
    "Silence": '<iot:silence after="PT1H" key="sensor"/>',
}


def _cpu_each(count: int, work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return (time.process_time() - began) / count * 1e6


def measured(operator: str, count: int, rounds: int = 10) -> tuple[float, float, float]:
    """Microseconds for a reading in a batch, for one alone, and for a key that falls silent."""
    model = models.pipeline("keys", '<iot:source device="plant" time="time"/>', operator)
    chance, size, results = random.Random(0), min(count, BATCH), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(Path(folder, "state.db"), VirtualClock(0)) as engine,
    ):

        def commit(batches: Iterable[Iterable[int]]) -> None:
            for keys in batches:
                readings = [{"time": 0, "sensor": f"s{key}", "value": 1} for key in keys]
                with engine.batch():
                    engine.feed("in", readings, end=False)

        engine.deploy(models.package(model))
        engine.on_record(lambda _, record: results.append(record["sensor"]))
        commit(range(first, first + size) for first in range(0, count, size))
        many = [chance.sample(range(count), size) for _ in range(rounds)]
        single = [[chance.randrange(count)] for _ in range(30 * rounds)]
        found = (
            _cpu_each(rounds * size, lambda: commit(many)),
            _cpu_each(len(single), lambda: commit(single)),
            _cpu_each(count, lambda: engine.advance(7_200)),
        )
    require((len(results), len(set(results))), (count, count), "the results, and their keys")
    return found


def costs() -> Report:
    rows = [
        (name, f"{count:,}", *(f"{figure(each)} µs" for each in measured(operator, count)))
        for name, operator in OPERATORS.items()
        for count in COUNTS
    ]
    heads = ("Operator", "Keys", "In a batch", "Alone", "Falling silent")
    return Report(blocks={"keys": table(heads, rows)})
