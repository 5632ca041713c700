"""Classifies a bracketed label as a speaker, device, sound, music or note. All of them use the same brackets."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rensou.schemas.captions import TurnKind
from rensou.transforms.text import has_unspaced_script, normalise_text
from rensou.transforms.turns import vocabulary
from rensou.transforms.turns.sentences import IDEOGRAPH, has_words
from rensou.transforms.turns.vocabulary import join_patterns

LabelRole = Literal["speaker", "device", "sound", "music", "note"]

_MAX_NAME_LENGTH = 24
_MAX_NAME_WORDS = 3
_NAME_LIKE_DEVICE = "マイク"  # a microphone alone, but Mike in マイク・スミス

_MUSIC = re.compile(join_patterns(vocabulary.MUSIC_PATTERNS))
_DEVICE = re.compile(join_patterns(vocabulary.DEVICE_PATTERNS))
_NOTE = re.compile(join_patterns(vocabulary.NOTE_PATTERNS))
_SOUND_NOUN = re.compile(join_patterns(vocabulary.SOUND_ENDING_PATTERNS) + "$")
_SOUND_CLAUSE = re.compile(rf"(?:[てでっ]いる|{IDEOGRAPH}[しれ]た|する|[^ぁ-ん][をが].*[うくぐすつぬぶむる])$")
_AMBIGUOUS_SOUND = re.compile(join_patterns(vocabulary.AMBIGUOUS_SOUND_PATTERNS))
_ENGLISH_SOUND = re.compile(rf"\b{join_patterns(vocabulary.ENGLISH_SOUND_PATTERNS)}\b", re.IGNORECASE)
_ANIMAL = re.compile(join_patterns(vocabulary.ANIMAL_PATTERNS))
_TRANSCRIBED_SOUND = re.compile(join_patterns(vocabulary.ONOMATOPOEIA_PATTERNS))
_KATAKANA_ONLY = re.compile(r"[ァ-ヺー〜…!? ]+")
# Katakana patterns that do not occur in names: a final ッ, a lengthened vowel, or punctuation.
_ONOMATOPOEIA = re.compile(r"[ァ-ヺー〜 ]*(?:ッ|([ァィゥェォー])\1ン?|〜ン?|[!?…]+)(?:[ァ-ヺー〜 ]*[!?…]+)?")
_CLAUSE = re.compile(
    rf".{{4}}(?:らしい|ない|です|ます|ました|った|という|だろう|けど)$|{IDEOGRAPH}[うくぐすつぬぶむる]$"
)
_SENTENCE = re.compile(
    r"[。!?…‼⁉]|(?:です|でした|でしょう|ます|ました|ません|ましょう|ください|だろう|だった|のだ|んだ|かな)[かねよ]?$"
)
_THOUGHT = re.compile(rf"(?:(.+?)の?[・ ]?)?{join_patterns(vocabulary.INNER_VOICE_PATTERNS)}")
_NARRATOR = re.compile(join_patterns(vocabulary.NARRATOR_PATTERNS), re.IGNORECASE)
_VOICE_OVER = re.compile(r"(?![天謎影]の)(.+)の音?声")
_GENERIC_SPEAKER = re.compile(r"(?:man|woman|boy|girl|child|narrator|announcer|reporter|both|all)(?: #?\d)?")
_GROUP = re.compile(r"[・&、,/]|一同|全員|みんな|たち|達|[\d二三四]人$|^(?:all|both)$", re.IGNORECASE)
_PERSON = re.compile(join_patterns(vocabulary.PERSON_ENDING_PATTERNS) + r"[A-Z\d]?$")
_LABEL_PARTS = re.compile(r"([:・ ])")
# Hiragana names are short, and must not look like the end of a sentence.
_LIVE_NAME = re.compile(
    r"(?!\d+[^\d人]|\d+$)(?:[^ぁ-ん]{1,10}"
    r"|(?!はい|うん|ええ|いや|そう|.*(?:です|ます|ません|した|ない|っ|[ねよ]$|[^ぁ-ん][はがをにでともの]$)).{2,7})"
)


@dataclass(frozen=True, slots=True)
class BracketLabel:
    role: LabelRole
    name: str | None = None  # for a sound: the speaker's name, in case the recording uses the label for a speaker
    kind: TurnKind | None = None


@lru_cache(maxsize=4096)
def classify_label(text: str, precedes_text: bool) -> BracketLabel:
    """Classify the bracket content `text`. `precedes_text` means that text follows on the same row, as after a name."""
    text = normalise_text(text)
    if _MUSIC.search(text):
        return BracketLabel("music")
    if _DEVICE.fullmatch(text):
        return BracketLabel("device", text)
    text = _remove_qualifiers(text)
    if not text:
        return BracketLabel("note")
    if thought_match := _THOUGHT.fullmatch(text):
        return BracketLabel("speaker", thought_match[1], "thought")
    if voice_match := _VOICE_OVER.fullmatch(text):
        if _DEVICE.fullmatch(voice_match[1]):
            return BracketLabel("device", voice_match[1])
        return BracketLabel("sound") if _ANIMAL.fullmatch(voice_match[1]) else build_speaker_label(voice_match[1])
    if is_sound_description(text) or not _is_valid_name(text):
        return BracketLabel("sound")
    if not precedes_text and _AMBIGUOUS_SOUND.fullmatch(text) and not is_person_name(text):
        return BracketLabel("sound", text)
    return build_speaker_label(text)


def build_speaker_label(name: str) -> BracketLabel:
    name = normalise_text(name)
    return BracketLabel("speaker", name or None, "narration" if _NARRATOR.fullmatch(name) else None)


def is_sound_description(text: str) -> bool:
    text = normalise_text(text)
    if not has_unspaced_script(text):
        return _ENGLISH_SOUND.search(text) is not None
    is_sound_clause = _SOUND_CLAUSE.search(text) and not is_sentence(text)
    return bool(is_sound_noun(text) or is_sound_clause or _ONOMATOPOEIA.fullmatch(text))


def is_sound_noun(text: str) -> bool:
    """Return True if the Japanese `text` ends in a noun for a sound. A two-letter word in 音 may be a given name."""
    is_compound = len(text) > 2 and text.endswith("音") and not text.endswith(vocabulary.NAMES_ENDING_IN_SOUND)
    return is_compound or _SOUND_NOUN.search(text) is not None


def is_transcribed_sound(text: str) -> bool:
    text = normalise_text(text)
    return bool(_KATAKANA_ONLY.fullmatch(text) and _TRANSCRIBED_SOUND.fullmatch(text))


def is_clause(text: str) -> bool:
    return _CLAUSE.search(text) is not None


def is_sentence(text: str) -> bool:
    """Return True if `text` is Japanese and has sentence punctuation or a sentence-final form, which labels lack."""
    return has_unspaced_script(text) and _SENTENCE.search(text) is not None


def is_group_name(name: str) -> bool:
    """Return True if `name` denotes several simultaneous speakers. A group does not change a colour's speaker."""
    return _GROUP.search(name) is not None


def is_person_name(name: str) -> bool:
    return _PERSON.search(name) is not None


def is_live_name(word: str) -> bool:
    """Return True if `word`, which precedes a live speaker mark, can be a name."""
    return _LIVE_NAME.fullmatch(word) is not None


def _remove_qualifiers(text: str) -> str:
    """Remove the devices, places and notes around a name, as in 電話:佐藤, スタジオ:佐藤, 佐藤・回想 and 佐藤:英語."""
    parts = ["", *_LABEL_PARTS.split(text)]
    kept_parts = [
        separator + part
        for separator, part in zip(parts[::2], parts[1::2], strict=True)
        if not (_NOTE.fullmatch(part) or (_DEVICE.fullmatch(part) and part != _NAME_LIKE_DEVICE))
    ]
    return "".join(kept_parts).rpartition(":")[2].strip("・ ")


def _is_valid_name(text: str) -> bool:
    if not 0 < len(text) <= _MAX_NAME_LENGTH or is_clause(text) or not has_words(text):
        return False
    words = text.split()
    is_capitalised = len(words) <= _MAX_NAME_WORDS and not any(word[0].islower() for word in words)
    return has_unspaced_script(text) or is_capitalised or _GENERIC_SPEAKER.fullmatch(text) is not None
