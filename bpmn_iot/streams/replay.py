"""Playing recorded readings into sources, in the order and at the pace of their own times."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from bpmn_iot.connectors import Device
from bpmn_iot.streams.fed_topics import PASSED_OVER, TopicFilter
from bpmn_iot.streams.ingestion import Ingestion
from bpmn_iot.streams.intake import BATCH_SIZE
from bpmn_iot.streams.site import Place, live_sources
from bpmn_iot_engine.catalog import Catalog
from bpmn_iot_engine.commands import Ingest
from bpmn_iot_engine.errors import NotFound
from bpmn_iot_engine.streams.context import SECOND, micros
from bpmn_iot_engine.streams.sources import Source
from bpmn_iot_engine.suggestions import did_you_mean

Feeds = Mapping[str, Iterable[Any]]
# The sources that some readings are for, and those readings.
_Batch = tuple[list[Place], list[Any]]


def sources_named(catalog: Catalog, name: str) -> list[Place]:
    """By an event's id, by PROCESS/ID, or by the device that they read."""
    known: dict[str, list[Place]] = {}
    for place in live_sources(catalog):
        assert place.stage.node.source
        for each in {place.stage.id, str(place), place.stage.node.source.device or str(place)}:
            known.setdefault(each, []).append(place)
    if name not in known:
        ids = ", ".join(dict.fromkeys(place.stage.id for place in live_sources(catalog)))
        hint = did_you_mean(name, known) or f" The sources are: {ids or 'none'}."
        raise NotFound("source-not-found", f"No source is, or reads, {name!r}.{hint}")
    return known[name]


def time_of(place: Place, reading: Any, now: float) -> int | None:
    source = place.stage.operator
    assert isinstance(source, Source)
    return source.time_of(reading, now) if isinstance(reading, Mapping) else None


def _feeds_a_first_stream(place: Place) -> bool:
    reached = {place.stage}
    for stage in place.unit.fragment.program.stages:
        if not reached.isdisjoint(stage.feeders):
            reached.add(stage)
    return any(way.is_first for stage in reached for way in stage.every_exit())


class Replay:
    """`advance` moves a virtual clock by some seconds, firing timers on the way."""

    def __init__(
        self,
        catalog: Catalog,
        feeds: Feeds,
        devices: Mapping[str, Device],
        now: Callable[[], float],
        advance: Callable[[float], None] | None,
    ) -> None:
        self._feeds = [(sources_named(catalog, name), each) for name, each in feeds.items()]
        # Of readings with the same time, the one that a join looks back to goes first.
        self._feeds.sort(key=lambda feed: not any(map(_feeds_a_first_stream, feed[0])))
        self._now, self._advance = now, advance
        # How far the clock is ahead of the readings, if they are from its past.
        self._offset: int | None = None
        self.places = [place for places, _ in self._feeds for place in places]
        self._ingestions = {place: Ingestion(place) for place in self.places}
        self._filters = {
            place: TopicFilter(place.stage.node.source, devices)
            for place in self.places
            if place.stage.node.source
        }
        programs = {place.unit.fragment.program for place in self.places}
        watches_clock = any(
            not program.process.pipeline or any(e.operator.reads_clock for e in program.stages)
            for program in programs
        )
        self._size = 1 if advance and watches_clock else BATCH_SIZE

    def orders(self, end: bool) -> Iterator[tuple[int, Ingest]]:
        """Apply each before asking for the next: the clock moves in between."""
        for places, readings in self._batches():
            shares = [self._filters[place].deliver(readings) for place in places]
            if any(share is not readings for share in shares):
                yield from self._passed_over(places, readings, shares)
                shares = [[each for each in share if each is not PASSED_OVER] for share in shares]
            heard = [(place, share) for place, share in zip(places, shares, strict=True) if share]
            if heard:
                self._move_clock(*heard[0])
            for place, share in heard:
                command = self._ingestions[place].command(share)
                command.replay = True
                yield place.unit.address, command
        for place in self.places if end else ():
            yield place.unit.address, Ingest(place.stage.id, [], ended=True)

    def _passed_over(
        self, places: list[Place], readings: list[Any], shares: list[list[Any]]
    ) -> Iterator[tuple[int, Ingest]]:
        """Readings that none of the sources hears count as dropped at the first of them."""
        unheard = [
            reading
            for reading, *fates in zip(readings, *shares, strict=True)
            if all(fate is PASSED_OVER for fate in fates)
        ]
        if unheard:
            filters = " or ".join(dict.fromkeys(self._filters[place].text for place in places))
            fault = f"The topic {unheard[-1]['topic']!r:.200} does not fit the filter {filters}."
            command = Ingest(places[0].stage.id, [], fault=fault, replay=True, dropped=len(unheard))
            yield places[0].unit.address, command

    def _batches(self) -> Iterator[_Batch]:
        runs: Iterable[tuple[list[Place], Iterable[Any]]] = self._feeds
        if len(self._feeds) > 1:
            timed = (self._timed(number) for number in range(len(self._feeds)))
            runs = (
                (self._feeds[number][0], map(itemgetter(2), run))
                for number, run in groupby(merge(*timed, key=itemgetter(0)), itemgetter(1))
            )
        for places, run in runs:
            rest = iter(run)
            while readings := list(islice(rest, self._size)):
                yield places, readings

    def _timed(self, number: int) -> Iterator[tuple[float, int, Any]]:
        """A reading without a time goes with the one before it."""
        (places, readings), last = self._feeds[number], -float("inf")
        for reading in readings:
            found = time_of(places[0], reading, self._now())
            last = last if found is None else found
            yield last, number, reading

    def _move_clock(self, place: Place, readings: list[Any]) -> None:
        source, now = place.stage.node.source, self._now()
        if not (self._advance and source):
            return
        if source.time is None:
            self._advance((source.interval or 0) * len(readings))
        elif (time := time_of(place, readings[-1], now)) is not None:
            if self._offset is None:
                first = time_of(place, readings[0], now)
                self._offset = max(micros(now) - (time if first is None else first), 0)
            self._advance(max((time + self._offset) / SECOND - now, 0))
