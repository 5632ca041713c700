import pytest

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.programme import Programme
from rensou.schemas.recording import DelayInterval, RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.dialogue import build_recording_dialogue


def make_screen(start, end, text, colour="white"):
    return Screen(start, end, (CaptionRow((TextRun(text, colour),)),))


def build_test_dialogue(screens, boundaries=(), duration=100, **metadata):
    programmes = tuple(Programme(start=start) for start in (0, *boundaries)) if boundaries else ()
    metadata = RecordingMetadata(duration, "arib", programmes=programmes, **metadata)
    return build_recording_dialogue(screens, metadata, DatasetSettings())


def list_pairs(dialogue):
    return [(pair.utterance, pair.response) for pair in dialogue.pairs]


def test_turns_pairs_and_colours_stop_at_a_programme_boundary():
    screens = [
        make_screen(1, 3, "（司会）こんばんは。", "yellow"),
        make_screen(3, 9, "それでは来週→", "yellow"),
        make_screen(6, 8, "待ちなさい。", "yellow"),
        make_screen(8, 10, "（刑事）誰だ。", "cyan"),
    ]
    dialogue = build_test_dialogue(screens, boundaries=[5.5])
    assert [(turn.programme, turn.speaker, turn.text) for turn in dialogue.turns] == [
        (0, "司会", "こんばんは。"),
        (0, "司会", "それでは来週"),
        (1, None, "待ちなさい。"),
        (1, "刑事", "誰だ。"),
    ]
    assert dialogue.turns[1].end == 5.5
    assert list_pairs(dialogue) == [(0, 1), (2, 3)]


def test_caption_conventions_are_detected_per_programme():
    drama = [make_screen(index * 2, index * 2 + 2, "それは→" if index % 2 else "違う。") for index in range(21)]
    news = [make_screen(50, 52, "関東地方は今夜から"), make_screen(52, 54, "雪になるでしょう。")]
    assert build_test_dialogue(drama + news).turns[-1].text == "雪になるでしょう。"
    assert build_test_dialogue(drama + news, boundaries=[45]).turns[-1].text == "関東地方は今夜から雪になるでしょう。"


def test_commercial_ends_pairs_but_keeps_speaker_colours():
    screens = [make_screen(1, 3, "（母）ただいま。", "yellow"), make_screen(6, 8, "誰もいないの？", "yellow")]
    dialogue = build_test_dialogue(screens, management_changes=(3.5, 5.5))
    assert [(turn.programme, turn.speaker) for turn in dialogue.turns] == [(0, "母"), (0, "母")]
    assert not dialogue.pairs


def test_each_stretch_is_shifted_by_its_own_delay():
    screens = [make_screen(2, 4, "一つ目。"), make_screen(18, 20, "二つ目。"), make_screen(20, 22, "三つ目。")]
    delays = (DelayInterval(0, 0), DelayInterval(18, 8), DelayInterval(20, 7))
    turns = build_test_dialogue(screens, caption_delay=7.5, caption_delays=delays).turns
    assert [(turn.start, turn.end, turn.caption_delay) for turn in turns] == [(2, 4, 0), (10, 13, 8), (13, 15, 7)]


def test_given_delay_overrides_stored_measurements():
    delays = (DelayInterval(0, 8),)
    dialogue = build_test_dialogue(
        [make_screen(9, 11, "はい。")], caption_delay=1, caption_delay_status="given", caption_delays=delays
    )
    assert (dialogue.turns[0].start, dialogue.turns[0].caption_delay) == (8, 1)


def test_delay_jitter_does_not_reorder_screens():
    screens = [make_screen(20, 21, "前の文。"), make_screen(21, 24, "後の文。")]
    turns = build_test_dialogue(screens, caption_delays=(DelayInterval(0, 6), DelayInterval(21, 8))).turns
    assert [turn.text for turn in turns] == ["前の文。", "後の文。"]


@pytest.mark.parametrize(("start", "programme"), [(52, 0), (57.5, 1)])
def test_delayed_caption_belongs_to_the_programme_of_its_speech(start, programme):
    (turn,) = build_test_dialogue([make_screen(start, start + 2, "はい。")], boundaries=[50], caption_delay=8).turns
    assert turn.programme == programme
    assert (turn.start >= 50) == bool(programme)


def test_screens_shifted_outside_the_video_are_counted():
    dialogue = build_test_dialogue([make_screen(1, 3, "はい。"), make_screen(7, 11, "いいえ。")], caption_delay=8)
    assert [(turn.start, turn.end) for turn in dialogue.turns] == [(0, 3)]
    assert dialogue.dropped == {"outside_the_video": 1}
