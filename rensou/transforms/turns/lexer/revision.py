"""Revises tokens with evidence from other screens: matching brackets, lyrics that run on, and the use of labels."""

from collections import Counter
from collections.abc import Sequence

from rensou.schemas.captions import UNKNOWN_GLYPH, Screen
from rensou.transforms.turns.conventions import CaptionConventions
from rensou.transforms.turns.labels import BracketLabel, build_speaker_label, is_person_name
from rensou.transforms.turns.lexer.cursor import CaptionToken

_MAX_BRACKET_SECONDS = 120  # a later closing bracket is assumed to match an opening bracket that is missing
_MAX_LYRIC_SCREENS = 8
_MIN_SPEAKER_USES = 3  # of a label that could be a sound, if text always follows it
_MIN_SOUND_USES = 2  # of a label that could be a name, if text does not usually follow it


def revise_tokens(
    screens: Sequence[Screen], screen_tokens: Sequence[list[CaptionToken]], conventions: CaptionConventions
) -> set[str]:
    """Modify `screen_tokens` (one list per screen) in place, and return the names that are known to be speakers."""
    _match_brackets(screens, screen_tokens)
    _extend_lyrics(screen_tokens)
    if conventions.has_glyph_arrow:
        for tokens in screen_tokens:
            _convert_glyph_to_arrow(tokens)
    labelled_screens = [tokens for tokens in screen_tokens if any(token.label for token in tokens)]
    speaker_names = _resolve_labels(labelled_screens)
    for tokens in labelled_screens:
        _relabel_sound_effects(tokens)
    return speaker_names


def _match_brackets(screens: Sequence[Screen], screen_tokens: Sequence[list[CaptionToken]]) -> None:
    open_brackets: dict[str, tuple[CaptionToken, float]] = {}
    for screen, tokens in zip(screens, screen_tokens, strict=True):
        for token in tokens:
            if token.type == "open":
                open_brackets[token.text] = token, screen.end
            elif token.type == "close" and token.text in open_brackets:
                opening_token, open_time = open_brackets.pop(token.text)
                opening_token.is_matched = token.is_matched = screen.start - open_time <= _MAX_BRACKET_SECONDS


def _extend_lyrics(screen_tokens: Sequence[list[CaptionToken]]) -> None:
    """Mark screens as lyrics while a lyrics quotation is open, even if they have no music note symbol."""
    for index, tokens in enumerate(screen_tokens):
        if not any(token.type == "lyrics" and token.text.count("「") > token.text.count("」") for token in tokens):
            continue
        lookahead = screen_tokens[index + 1 : index + 1 + _MAX_LYRIC_SCREENS]
        for screen_count, next_tokens in enumerate(lookahead, 1):
            text = "".join(token.text for token in next_tokens)
            if "「" in text or any(token.type == "label" for token in next_tokens):
                break
            if "」" in text:
                for lyric_tokens in lookahead[:screen_count]:
                    lyric_tokens[:] = [CaptionToken("lyrics")]
                break


def _relabel_sound_effects(tokens: list[CaptionToken]) -> None:
    """Relabel a name as a sound if it ends its row and the text below has a different colour.

    A real speaker label has the colour of the speaker's text.
    """
    for token, separator, text_token in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_name = (
            token.label is not None
            and token.label.role == "speaker"
            and token.label.name
            and token.text.startswith("(")
        )
        if is_name and (separator.type, text_token.type) == ("newline", "text") and token.colour != text_token.colour:
            token.label = BracketLabel("sound")


def _resolve_labels(screen_tokens: Sequence[list[CaptionToken]]) -> set[str]:
    """Decide whether each label is a speaker or a sound from how often text follows it. Return the speakers."""
    followed_counts: Counter[str] = Counter()
    unfollowed_counts: Counter[str] = Counter()
    named_tokens: list[tuple[CaptionToken, BracketLabel, str]] = []
    speaker_names: set[str] = set()
    for tokens in screen_tokens:
        is_followed = False
        for token in reversed(tokens):
            label = token.label
            if label is None:
                is_followed = is_followed or token.type in ("text", "lyrics")
            elif label.name and label.role != "device":
                named_tokens.append((token, label, label.name))
                (followed_counts if is_followed else unfollowed_counts)[label.name] += 1
                if is_followed and label.role == "speaker":
                    speaker_names.add(label.name)
                is_followed = False
    for name, count in followed_counts.items():
        if count >= _MIN_SPEAKER_USES and not unfollowed_counts[name]:
            speaker_names.add(name)
    sound_names = {
        name
        for name, count in unfollowed_counts.items()
        if count >= max(_MIN_SOUND_USES, followed_counts[name] + 1) and not is_person_name(name)
    }
    for token, label, name in named_tokens:
        if name in sound_names:
            token.label = BracketLabel("sound")
        elif label.role == "sound" and not speaker_names.isdisjoint((name, name.rpartition("の")[2])):
            token.label = build_speaker_label(name)
    return speaker_names - sound_names


def _convert_glyph_to_arrow(tokens: list[CaptionToken]) -> None:
    last_token = next((token for token in reversed(tokens) if token.type != "newline"), None)
    if last_token is not None and last_token.type == "text" and last_token.text.rstrip().endswith(UNKNOWN_GLYPH):
        last_token.text = last_token.text.rstrip()[:-1]
        tokens.append(CaptionToken("arrow"))
