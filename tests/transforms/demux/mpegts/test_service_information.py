from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from rensou.demo.broadcasts import write_broadcast
from rensou.demo.encoder import encode_text
from rensou.demo.model import Broadcast, Caption
from rensou.schemas.programme import Programme
from rensou.transforms.demux import demux_recording
from rensou.transforms.demux.mpegts import dvb_text
from tests.support.media.videos import (
    build_arib_descriptors,
    build_descriptor,
    build_descriptor_loop,
    build_section,
    build_short_section,
    mux_broadcast,
    write_file,
)

JST = timezone(timedelta(hours=9))
START_TIME = datetime(2024, 3, 1, 19)
UNDEFINED_DURATION = b"\xff\xff\xff"


def encode_mjd_time(seconds):
    time = START_TIME + timedelta(seconds=seconds)
    return (time.date() - date(1858, 11, 17)).days.to_bytes(2) + bytes.fromhex(f"{time:%H%M%S}")


def build_event_descriptors(title, genre, language=b"jpn"):
    return build_descriptor(0x4D, language + bytes([len(title)]) + title + b"\0") + build_descriptor(0x54, genre)


def build_eit(event_id, start, duration, descriptors, is_following=False, service_id=1, network_id=0x7FE0):
    header = b"\0\1" + network_id.to_bytes(2) + b"\1\x4e" + event_id.to_bytes(2) + encode_mjd_time(start) + duration
    return build_section(0x4E, service_id, header + build_descriptor_loop(descriptors), int(is_following))


def demux_tables(tmp_path, tables, streams=()):
    """`tables` maps a picture's decode index to the (PID, *sections) tuples that are written before it."""

    def write_tables(muxer, decode_index, _pts):
        for pid, *sections in tables.get(decode_index, ()):
            muxer.write_sections(pid, *sections)

    return demux_recording(write_file(tmp_path, mux_broadcast(None, streams, write_tables)))


def demux_programme(tmp_path, tables, streams=()):
    return demux_tables(tmp_path, tables, streams).programme


def list_programmes(tmp_path, tables):
    return [(programme.genre, round(programme.start)) for programme in demux_tables(tmp_path, tables).programmes]


def build_tot(seconds):
    return 0x14, build_short_section(0x73, encode_mjd_time(seconds) + build_descriptor_loop(b""))


NEWS = build_event_descriptors(encode_text("ニュース"), b"\x00\xff")
DRAMA = build_event_descriptors(encode_text("港の朝"), b"\xe0\x00\x30\xff")  # an extension nibble precedes the genre


def test_demo_broadcast_metadata_round_trips(tmp_path):
    demo_broadcast = Broadcast(2, [Caption(0.5, 1.5, "はい。")], title="夜の森", channel="連想テレビ", genre="anime")
    programme = demux_recording(str(write_broadcast(tmp_path / "a.ts", demo_broadcast))).programme
    assert programme == Programme("夜の森", "連想テレビ", "anime", demo_broadcast.start_time)
    assert programme.broadcast_at.utcoffset() == timedelta(hours=9)


def test_event_is_selected_by_schedule_without_eit_update(tmp_path):
    events = (0x12, build_eit(1, -1800, b"\0\x30\0", NEWS), build_eit(2, 0, b"\1\0\0", DRAMA, is_following=True))
    tables = {1: [events, build_tot(-2)]}
    assert list_programmes(tmp_path, tables) == [("news", 0), ("drama", 2)]
    programme = demux_programme(tmp_path, tables)
    assert (programme.title, programme.broadcast_at) == ("港の朝", START_TIME.replace(tzinfo=JST))


def test_overrunning_event_is_not_ended_by_the_schedule(tmp_path):
    following = build_eit(2, 0, b"\1\0\0", DRAMA, is_following=True)
    tables = {1: [(0x12, build_eit(1, -1800, UNDEFINED_DURATION, NEWS), following), build_tot(-2)]}
    demuxed = demux_tables(tmp_path, tables)
    assert (demuxed.programme.genre, demuxed.programmes) == ("news", ())


def test_late_eit_update_is_moved_to_the_scheduled_start(tmp_path):
    news, drama = build_eit(1, -1800, b"\0\x30\0", NEWS), build_eit(2, 0, b"\1\0\0", DRAMA)
    tables = {1: [(0x12, news), build_tot(-2)], 140: [(0x12, drama)]}
    assert list_programmes(tmp_path, tables) == [("news", 0), ("drama", 2)]


def test_stale_one_seg_eit_does_not_restart_the_previous_event(tmp_path):
    news, drama = build_eit(1, -1800, b"\0\x30\0", NEWS), build_eit(2, 0, b"\1\0\0", DRAMA)
    tables = {1: [(0x12, news)], 60: [(0x12, drama)], 100: [(0x27, news)], 140: [(0x12, drama)]}
    assert list_programmes(tmp_path, tables) == [("news", 0), ("drama", 2)]


def test_revised_description_is_not_a_boundary(tmp_path):
    tables = {1: [(0x12, build_eit(1, 0, b"\1\0\0", NEWS))], 90: [(0x12, build_eit(1, 0, b"\2\0\0", DRAMA))]}
    demuxed = demux_tables(tmp_path, tables)
    assert (demuxed.programme.title, demuxed.programmes) == ("港の朝", ())


@pytest.mark.parametrize(("name", "expected"), [("港の人々", "港の人々"), ("", None)])
def test_series_is_read_from_the_series_descriptor(tmp_path, name, expected):
    series = build_descriptor(0xD5, b"\x12\x34\x04\xff\xff\x00\x30\x0c" + encode_text(name))
    assert demux_programme(tmp_path, {1: [(0x12, build_eit(1, 0, b"\1\0\0", DRAMA + series))]}).series == expected


@pytest.mark.parametrize(("change_index", "genre"), [(40, "drama"), (140, "news")])
def test_longest_present_event_is_selected_without_schedule(tmp_path, change_index, genre):
    tables = {
        1: [
            (
                0x12,
                build_eit(1, -1800, UNDEFINED_DURATION, NEWS),
                build_eit(9, 0, UNDEFINED_DURATION, build_event_descriptors(b"", b"\x10\0"), service_id=2),
            )
        ],
        change_index: [(0x12, build_eit(2, 0, UNDEFINED_DURATION, DRAMA))],
    }
    assert demux_programme(tmp_path, tables).genre == genre


def test_section_with_invalid_crc_is_ignored(tmp_path):
    assert (
        demux_programme(tmp_path, {1: [(0x12, build_eit(1, 0, UNDEFINED_DURATION, NEWS)[:-1] + b"\0")]}) == Programme()
    )


def test_section_may_end_in_packet_that_starts_next_section(tmp_path):
    long_section = build_eit(1, 0, UNDEFINED_DURATION, build_descriptor(0x4E, bytes(200)) + DRAMA)

    def before_picture(muxer, decode_index, _pts):
        if decode_index == 1:
            muxer.write_unit(0x12, b"\0" + long_section[:183])
            muxer.write_unit(
                0x12,
                bytes([len(long_section) - 183])
                + long_section[183:]
                + build_eit(2, 0, UNDEFINED_DURATION, NEWS, is_following=True),
            )

    assert (
        demux_recording(write_file(tmp_path, mux_broadcast(before_picture=before_picture))).programme.genre == "drama"
    )


def test_dvb_uses_its_character_tables_genres_and_time_zone(tmp_path):
    sdt = build_section(
        0x42, 1, b"\x20\xfa\xff\0\1\xfc" + build_descriptor_loop(build_descriptor(0x48, b"\1\0\x06T\xc2el\xc2e"))
    )
    events = build_eit(
        1, 0, b"\1\0\0", build_event_descriptors(b"\x15Oc\xc3\xa9ans", b"\x23\0", b"fra"), network_id=0x20FA
    )
    programme = demux_programme(tmp_path, {1: [(0x11, sdt), (0x12, events)]})
    assert programme == Programme("Océans", "Télé", "documentary", START_TIME.replace(tzinfo=UTC))


def test_isdb_brazil_uses_iso_8859_15(tmp_path):
    events = build_eit(1, 0, b"\1\0\0", build_event_descriptors(b"Cora\xe7\xe3o", b"\x30\0", b"por"), network_id=0x0640)
    programme = demux_programme(tmp_path, {1: [(0x12, events)]}, [(6, 0x130, build_arib_descriptors())])
    assert (programme.title, programme.genre, programme.broadcast_at.utcoffset()) == (
        "Coração",
        "drama",
        timedelta(hours=-3),
    )


def test_isdb_philippines_uses_utf_8(tmp_path):
    descriptors = build_event_descriptors("Balita sa Parañaque".encode(), b"\x00\0", b"tgl")
    events = build_eit(1, 0, b"\1\0\0", descriptors, network_id=0x0020)
    programme = demux_programme(tmp_path, {1: [(0x12, events)]}, [(6, 0x130, build_arib_descriptors())])
    assert (programme.title, programme.genre) == ("Balita sa Parañaque", "news")
    assert programme.broadcast_at.utcoffset() == timedelta(hours=8)


def test_partial_ts_metadata_is_read_from_sit(tmp_path):
    descriptors = build_descriptor(0xC3, b"\0" + encode_mjd_time(0) + b"\1\0\0" + bytes(4)) + DRAMA
    sit = build_section(0x7F, 0xFFFF, build_descriptor_loop(b"") + b"\0\1" + build_descriptor_loop(descriptors))
    programme = demux_programme(tmp_path, {1: [(0x1F, sit)]})
    assert programme == Programme("港の朝", None, "drama", START_TIME.replace(tzinfo=JST))


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\x86K\xc8oln\x87\x8a\xfb\xe9\xd5", "Köln ßØ♪"),
        (b"\x01\xbc\xd8\xe0", "Мир"),
        (b"\x10\0\x02\xa3\xf3d\xbc", "Łódź"),
        (b"\x11\x65\xe5\xe0\x8a\0A", "日 A"),
        (b"\x1f\x01\x93\x22", ""),
    ],
)
def test_dvb_string_is_decoded_by_selected_character_table(data, text):
    assert dvb_text.decode_dvb_string(data) == text
