"""Builds the turns of a programme, and pairs them."""

from collections.abc import Sequence

from rensou.schemas.captions import Dialogue, Pair, Screen, TurnKind
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.turns.grouping import TIME_EPSILON, Segmentation, segment_turns
from rensou.transforms.turns.speaker_change import add_change_probabilities
from rensou.transforms.turns.speakers import detect_speaker_change


def build_dialogue(screens: Sequence[Screen], breaks: Sequence[float], settings: DatasetSettings) -> Dialogue:
    """Build the turns and pairs of one programme. `breaks` are the times of its timestamp discontinuities."""
    segmentation = segment_turns(screens, breaks, settings)
    pairs = add_change_probabilities(segmentation, pair_turns(segmentation, settings))
    return Dialogue(segmentation.turns, pairs, segmentation.dropped)


def pair_turns(segmentation: Segmentation, settings: DatasetSettings) -> list[Pair]:
    """Pair each turn with the next one of its kind. The pairs have no `speaker_change_probability` yet."""
    groups, turns = segmentation.groups, segmentation.turns
    response_indices: dict[int, int] = {}
    last_index_by_kind: dict[TurnKind, int] = {}
    for index, turn in enumerate(turns):
        if turn.kind in last_index_by_kind:
            response_indices[last_index_by_kind[turn.kind]] = index
        last_index_by_kind[turn.kind] = index
    pairs = []
    for index, response_index in sorted(response_indices.items()):
        utterance, response = groups[index], groups[response_index]
        is_within_gap = turns[response_index].start - turns[index].end <= settings.max_gap + TIME_EPSILON
        if is_within_gap and (utterance.segment, utterance.music_count) == (response.segment, response.music_count):
            speaker_changed = detect_speaker_change(
                utterance.phrases[0], response.phrases[0], utterance.speaker, response.speaker
            )
            pairs.append(Pair(index, response_index, speaker_changed))
    return pairs
