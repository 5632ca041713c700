import pytest

from rensou.demo.encoder import encode_management, encode_statement
from rensou.schemas.captions import CaptionPacket, CaptionStream, Screen
from rensou.schemas.programme import Programme
from rensou.transforms.demux.programmes import (
    list_management_changes,
    locate_boundary,
    partition_timeline,
    split_at_management_changes,
)


@pytest.mark.parametrize(
    ("scheduled_time", "management_changes", "expected"),
    [
        (None, [], 100),
        (96, [], 96),  # the EIT is updated late
        (70, [], 100),  # the programme starts late
        (96, [81.5, 97.5, 112.5], 97.5),
        (100, [94, 109], 100),  # commercials end before the boundary and start after it
        (None, [60, 93], 93),
        (70, [71], 71),
        (-500, [20], 100),
    ],
)
def test_boundary_combines_eit_update_schedule_and_management_change(scheduled_time, management_changes, expected):
    assert locate_boundary(100, scheduled_time, management_changes) == expected


def test_partition_covers_the_recording_and_omits_slivers():
    programmes = [Programme(title, start=start) for title, start in [("a", 0), ("b", 0.4), ("c", 30), ("d", 59.5)]]
    assert partition_timeline(programmes, 60) == (Programme("b", start=0, end=30), Programme("c", start=30, end=60))


def test_corrupt_management_data_is_not_a_change():
    set_a, set_b = (encode_management(["jpn"], group_set=group_set) for group_set in (0, 1))
    payloads = [
        set_a,
        set_b[:-1] + b"\x55",
        set_a,
        encode_statement(b"\x0c", group_set=1),
        set_b,
        set_b,
        b"\x80",
        set_a,
    ]
    stream = CaptionStream("arib", [CaptionPacket(time, payload) for time, payload in enumerate(payloads)])
    assert list_management_changes([CaptionStream("cea608"), stream]) == [4, 7]


@pytest.mark.parametrize(
    ("changes", "caption_times", "expected_starts"),
    [
        ([600], [], [0, 600]),
        ([600, 700], [], []),  # an uncaptioned commercial break
        ([600, 630.4, 660], [610, 640], []),  # captioned commercials
        ([600, 700], [650], [0, 600, 700]),  # a short programme
        ([100, 190, 1000], [], [0, 1000]),
    ],
)
def test_without_eit_only_changes_outside_commercials_are_boundaries(changes, caption_times, expected_starts):
    screens = [Screen(time, time + 2, ()) for time in caption_times]
    programmes = split_at_management_changes(Programme(channel="連想テレビ"), changes, screens, 1800)
    assert [programme.start for programme in programmes] == expected_starts
    assert all(programme.channel == "連想テレビ" for programme in programmes)
