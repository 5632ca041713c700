import pytest

from rensou.transforms.export.chat import group_messages


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([True, True, True], [[0], [1], [2], [3]]),
        ([True, True], [[1], [2]]),  # turn 0 would be an opening assistant message
        ([False, True, False], [[0, 1], [2, 3]]),
        ([False, False], []),
        ([0.2, 0.8], [[0, 1], [2]]),
        ([None], [[0], [1]]),
    ],
)
def test_roles_follow_speaker_changes(links, expected):
    turns = [
        {
            "turn": index,
            "speaker_changed": link if isinstance(link, bool) else None,
            "speaker_change_probability": link if isinstance(link, float) else None,
        }
        for index, link in enumerate([None, *links])
    ]
    assert [[turn["turn"] for turn in message] for message in group_messages(turns)] == expected
