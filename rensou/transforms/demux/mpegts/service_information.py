"""Extracts a service's programmes from the SI tables (ARIB STD-B10, ETSI EN 300 468)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.programme import Programme
from rensou.transforms.demux.mpegts.dvb_text import decode_dvb_string
from rensou.transforms.demux.mpegts.psi import (
    Descriptors,
    has_valid_crc,
    is_current_section,
    iter_loop_entries,
    read_uint12,
)
from rensou.transforms.demux.programmes import (
    MAX_EIT_LAG,
    MAX_SCHEDULE_ERROR,
    find_nearest_time,
    locate_boundary,
    partition_timeline,
)

SI_PIDS = (0x11, 0x12, 0x14, 0x1F, 0x27)  # SDT, EIT, TDT/TOT, SIT, one-seg EIT

# Values of table_id. The EIT is the present/following table.
_SDT, _EIT, _TDT, _TOT, _SIT = 0x42, 0x4E, 0x70, 0x73, 0x7F
# Values of descriptor_tag.
_SERVICE_TAG, _SHORT_EVENT_TAG, _CONTENT_TAG, _PARTIAL_TS_TIME_TAG, _SERIES_TAG = 0x48, 0x4D, 0x54, 0xC3, 0xD5
_JAPANESE_NETWORK_IDS = {0x0004, 0x0006, 0x0007, *range(0x7880, 0x7FF0)}
_FFMPEG_NETWORK_ID = 0xFF01  # FFmpeg's muxer writes DVB strings regardless of the source's standard
_MJD_EPOCH = datetime(1858, 11, 17)
_SERIES_NAME_OFFSET = 8

_OffsetsToTimes = Callable[[NDArray[np.int64]], NDArray[np.float64]]


@dataclass(frozen=True)
class _BroadcastStandard:
    time_zone: timezone
    genres: dict[int, str]  # by content_nibble_level_1
    decode_string: Callable[[bytes], str]
    subgenres: dict[int, str]  # by both content nibbles


def _decode_arib_string(data: bytes) -> str:
    # Imported lazily: other standards do not need the ARIB character tables.
    from rensou.transforms.captions.arib import decode_arib_string

    return decode_arib_string(data)


def _enumerate_genres(names: str, start: int = 0) -> dict[int, str]:
    return dict(enumerate(names.split(), start))


_ISDB_JAPAN = _BroadcastStandard(
    timezone(timedelta(hours=9)),
    _enumerate_genres("news sport information drama music variety film anime documentary theatre hobby welfare"),
    _decode_arib_string,
    {},
)
_ISDB_BRAZIL = _BroadcastStandard(
    timezone(timedelta(hours=-3)),
    _enumerate_genres("news sport education drama drama drama variety variety information variety children adult film"),
    lambda data: data.decode("iso8859-15"),
    {},
)
_ISDB_PHILIPPINES = _BroadcastStandard(
    timezone(timedelta(hours=8)), _ISDB_BRAZIL.genres, lambda data: data.decode(errors="replace"), {}
)
_DVB = _BroadcastStandard(
    UTC,
    _enumerate_genres("film news variety sport children music culture information education hobby", start=1),
    decode_dvb_string,
    {0x15: "drama", 0x23: "documentary", 0x55: "anime"},
)


@dataclass(frozen=True, slots=True)
class _Event:
    event_id: bytes = b""
    start: float | None = None  # seconds since _MJD_EPOCH, in the standard's time zone
    duration: float | None = None
    language: bytes = b""
    title: bytes = b""
    content_nibbles: bytes = b""
    series_name: bytes = b""


class _Airing(NamedTuple):
    """An event, and the time on the recording's timeline at which it starts."""

    time: float
    event: _Event


class Timeline(NamedTuple):
    """The properties of a service's timeline that locate its events."""

    duration: float
    get_times: _OffsetsToTimes  # maps file offsets to seconds
    discontinuities: Sequence[float]
    management_changes: Sequence[float]


class _WallClock:
    """Converts between the broadcast's time of day (TOT) and the recording's timeline."""

    def __init__(self, readings: Sequence[tuple[int, float]], get_times: _OffsetsToTimes) -> None:
        self._times = get_times(np.array([offset for offset, _ in readings], np.int64))
        self._readings = np.array([reading for _, reading in readings], np.float64)

    def get_reading(self, time: float) -> int | None:
        if not len(self._times):
            return None
        index = np.abs(self._times - time).argmin()
        return round(float(self._readings[index] + time - self._times[index]))

    def get_time(self, reading: float | None) -> float | None:
        if reading is None or not len(self._times):
            return None
        index = np.abs(self._readings - reading).argmin()
        return float(self._times[index] + reading - self._readings[index])


class ServiceInformation:
    """Accumulates the SI sections of a transport stream."""

    def __init__(self) -> None:
        self._service_names: dict[int, tuple[int, bytes]] = {}  # service ID -> (network ID, name)
        self._network_ids: set[int] = set()
        self._following_events: defaultdict[int, dict[bytes, _Event]] = defaultdict(dict)
        # service ID -> (file offset, event) for each update of the present event
        self._present_events: defaultdict[int, list[tuple[int, _Event]]] = defaultdict(list)
        self._wall_clock_readings: list[tuple[int, float]] = []
        self._last_sections: dict[bytes, bytes] = {}

    def read_section(self, offset: int, section: bytes) -> None:
        table_id = section[0]
        if table_id == _TDT or (table_id == _TOT and has_valid_crc(section)):
            if (time := _parse_mjd_time(section[3:8])) is not None:
                self._wall_clock_readings.append((offset, time))
        elif table_id in (_SDT, _EIT, _SIT):
            key = section[:1] + section[3:5] + section[6:7]
            if self._last_sections.get(key) != section and is_current_section(section):
                self._last_sections[key] = section
                handlers = {_SDT: self._read_sdt, _EIT: self._read_eit}
                handlers.get(table_id, self._read_sit)(offset, section)

    def _read_sdt(self, _offset: int, section: bytes) -> None:
        network_id = int.from_bytes(section[8:10])
        self._network_ids.add(network_id)
        for header, descriptors in iter_loop_entries(section, 11, 5):
            self._store_service_name(int.from_bytes(header[:2]), network_id, descriptors)

    def _read_eit(self, offset: int, section: bytes) -> None:
        service_id = int.from_bytes(section[3:5])
        self._network_ids.add(int.from_bytes(section[10:12]))
        for header, descriptors in iter_loop_entries(section, 14, 12):
            event = _parse_event(header[:2], header[2:10], descriptors)
            if section[6] == 0:
                self._present_events[service_id].append((offset, event))
            else:
                self._following_events[service_id][event.event_id] = event

    def _read_sit(self, offset: int, section: bytes) -> None:
        """Read the selection information table, which replaces all other SI in a disc recorder's partial TS."""
        for header, descriptors in iter_loop_entries(section, 10 + read_uint12(section, 8), 4):
            service_id, time_fields = int.from_bytes(header[:2]), descriptors.get(_PARTIAL_TS_TIME_TAG, b"")[1:9]
            self._store_service_name(service_id, 0, descriptors)
            if _SHORT_EVENT_TAG in descriptors:
                self._present_events[service_id].append(
                    (offset, _parse_event(time_fields[:5], time_fields, descriptors))
                )

    def _store_service_name(self, service_id: int, network_id: int, descriptors: Descriptors) -> None:
        if len(body := descriptors.get(_SERVICE_TAG, b"")) > 2 and (name := _read_length_prefixed(body, 2 + body[1])):
            self._service_names[service_id] = network_id, name

    def build_programmes(self, service_id: int, has_arib_captions: bool, timeline: Timeline) -> tuple[Programme, ...]:
        """Return the service's programmes in order. They cover `timeline`, and there is at least one."""
        clock = _WallClock(self._wall_clock_readings, timeline.get_times)
        airings = _locate_present_events(self._present_events[service_id], clock, timeline)
        airings = _add_unannounced_events(airings, self._following_events[service_id], clock, timeline)
        network_id, service_name = self._service_names.get(service_id, (0, b""))

        def build_programme(time: float, event: _Event) -> Programme:
            standard = self._detect_standard(has_arib_captions, event.language)
            start = clock.get_reading(time) if event.start is None else event.start
            epoch = _MJD_EPOCH.replace(tzinfo=standard.time_zone)
            return Programme(
                title=_decode_name(standard, event.title),
                channel=_decode_name(_DVB if network_id == _FFMPEG_NETWORK_ID else standard, service_name),
                genre=_get_genre(standard, event.content_nibbles),
                broadcast_at=None if start is None else epoch + timedelta(seconds=start),
                # In DVB, _SERIES_TAG is a private descriptor.
                series=None if standard is _DVB else _decode_name(standard, event.series_name),
                start=time,
            )

        programmes = [build_programme(*airing) for airing in airings or [_Airing(0.0, _Event())]]
        return partition_timeline(programmes, timeline.duration)

    def _detect_standard(self, has_arib_captions: bool, language: bytes) -> _BroadcastStandard:
        if has_arib_captions and language in (b"por", b"spa"):
            return _ISDB_BRAZIL
        if language == b"jpn" or self._network_ids & _JAPANESE_NETWORK_IDS:
            return _ISDB_JAPAN
        if has_arib_captions:
            return _ISDB_PHILIPPINES if language in (b"eng", b"tgl", b"fil") else _ISDB_JAPAN
        return _DVB


def _locate_present_events(
    updates: Sequence[tuple[int, _Event]], clock: _WallClock, timeline: Timeline
) -> list[_Airing]:
    """Return an airing for each change of the present event in `updates`, with the event's last description."""
    airings: list[_Airing] = []
    times = timeline.get_times(np.array([offset for offset, _ in updates], np.int64)).tolist()
    for time, (_, event) in zip(times, updates, strict=True):
        if not airings:
            airings.append(_Airing(0.0, event))
            continue
        current = airings[-1]
        # Concatenated recordings change programme at the discontinuity, and may reuse an event ID.
        earliest = max(time - MAX_EIT_LAG, current.time + 1)
        join_time = find_nearest_time(timeline.discontinuities, time, earliest, time + 1)
        if join_time is not None and _get_identity(event) != _get_identity(current.event):
            airings.append(_Airing(join_time, event))
        elif event.event_id == current.event.event_id:
            airings[-1] = _Airing(current.time, event)
        elif not _is_stale_update(airings, time, event):
            start = locate_boundary(time, clock.get_time(event.start), timeline.management_changes)
            airings.append(_Airing(max(start, current.time), event))
    return airings


def _get_identity(event: _Event) -> tuple[bytes, float | None, bytes]:
    return event.event_id, event.start, event.title


def _is_stale_update(airings: Sequence[_Airing], time: float, event: _Event) -> bool:
    """Return True if `event` has only just ended. A service's full-seg and one-seg EITs do not update together."""
    return len(airings) > 1 and event.event_id == airings[-2].event.event_id and time < airings[-1].time + MAX_EIT_LAG


def _add_unannounced_events(
    airings: Sequence[_Airing], following_events: dict[bytes, _Event], clock: _WallClock, timeline: Timeline
) -> list[_Airing]:
    """Add the `following_events` that never became present, but whose predecessor ends as scheduled."""
    airings = list(airings)
    announced_ids = {event.event_id for _, event in airings}
    for event_id, event in following_events.items():
        time = clock.get_time(event.start)
        if event_id in announced_ids or event.start is None or time is None or time >= timeline.duration:
            continue
        earlier_airings = [airing for airing in airings if airing.time <= max(time, 0)]
        previous = max(earlier_airings, key=lambda airing: airing.time, default=None)
        if previous is None or _ends_at(previous.event, event.start):
            airings.append(_Airing(max(locate_boundary(time, time, timeline.management_changes), 0), event))
    return airings


def _ends_at(event: _Event, reading: float) -> bool:
    """Return True if `event` is scheduled to end at `reading`. An overrunning live event has no duration."""
    if event.start is None or event.duration is None:
        return False
    return abs(event.start + event.duration - reading) <= MAX_SCHEDULE_ERROR


def _parse_event(event_id: bytes, time_fields: bytes, descriptors: Descriptors) -> _Event:
    short_event = descriptors.get(_SHORT_EVENT_TAG, b"")
    return _Event(
        event_id=event_id,
        start=_parse_mjd_time(time_fields[:5]),
        duration=_parse_bcd_seconds(time_fields[5:8]),
        language=short_event[:3],
        title=_read_length_prefixed(short_event, 3),
        content_nibbles=descriptors.get(_CONTENT_TAG, b"")[::2],
        series_name=descriptors.get(_SERIES_TAG, b"")[_SERIES_NAME_OFFSET:],
    )


def _read_length_prefixed(data: bytes, offset: int) -> bytes:
    return data[offset + 1 : offset + 1 + data[offset]] if offset < len(data) else b""


def _parse_bcd_seconds(field: bytes) -> int | None:
    digits = field.hex()
    if len(digits) != 6 or not digits.isdigit():  # all bits set means undefined
        return None
    return int(digits[:2]) * 3600 + int(digits[2:4]) * 60 + int(digits[4:])


def _parse_mjd_time(field: bytes) -> int | None:
    """Convert a 16-bit Modified Julian Date followed by BCD hhmmss to seconds since _MJD_EPOCH."""
    seconds, day = _parse_bcd_seconds(field[2:5]), int.from_bytes(field[:2])
    # The 16-bit MJD wraps to 0 in April 2038.
    return None if seconds is None else (day if day >= 0x8000 else day + 0x10000) * 86400 + seconds


def _decode_name(standard: _BroadcastStandard, data: bytes) -> str | None:
    return (standard.decode_string(data).strip() or None) if data else None


def _get_genre(standard: _BroadcastStandard, content_nibbles: bytes) -> str | None:
    genres = (standard.subgenres.get(byte) or standard.genres.get(byte >> 4) for byte in content_nibbles)
    return next(filter(None, genres), None)
