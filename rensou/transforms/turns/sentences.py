"""Sentence boundary detection, and the separators that join sentence fragments."""

import re

from rensou.transforms.text import has_unspaced_script

# A letter that is not kana, Latin, Greek or Cyrillic. This compiles 20 times faster than the ranges of kanji.
IDEOGRAPH = r"[^\W\x00-\u052fぁ-ヿｦ-ﾟ]"

_CLOSING_PUNCTUATION = "」』)\"'”’»〟〞"
_TERMINATORS = (*"。!?‼⁉⁈⁇.…‥।؟", "・・")
_ABBREVIATION = re.compile(
    r"(?:\b(?i:mrs?|ms|dr|prof|st|sgt|lt|capt|gen|sen|gov|vs|mme|sr|sra)|\b[A-HJ-Z]|\be\.g|\bi\.e)\.$"
)
# と or って after a terminator continues a quotation, and a full stop in a number or URL is not followed by a space.
_INNER_TERMINATOR = re.compile(
    r"(?:。|[!?‼⁉⁈⁇](?![!?‼⁉⁈⁇]))(?![」』)\"”。]| ?(?:って|と[い言思、 ]))|(?<!\.)[.!?][\"”’]?(?= )"
)
_PARTICLE = re.compile(r"って|など|から|より|まで|みたい|[とをがのにへ]|[はもで](?![ぁ-ん])")
# Rows that are complete sentences in captions without 。: a question, an exclamation, a final form or a response word.
_UNPUNCTUATED_END = re.compile(
    r"(?:[!?‼⁉]|です|でした|ます|ました|ません|ください|なさい|でしょう?|だろう?|[すだたるいうんのわ][よねぞわ]|[すの]か|かな|んだ"
    r"|^(?:はい|うん|ええ|ああ|いえ|いいえ|ううん))[ぁぇー〜～]?$"
)
_QUOTATIVE = re.compile(r"って|っ?つ[ーっう]|と(?:[い言思聞 ]|$)|なんて|みたい|から|けど|ので")


def has_terminator(text: str) -> bool:
    """Return True if `text` ends with a sentence terminator, ignoring closing brackets and abbreviations."""
    tail = text.rstrip(_CLOSING_PUNCTUATION + " ")[-12:]
    return tail.endswith(_TERMINATORS) and not (tail.endswith(".") and _ABBREVIATION.search(tail))


def is_sentence_boundary(text: str, next_text: str) -> bool:
    """Return True if a sentence ends between `text` and `next_text`.

    Broadcast captions omit 。 before 」 and after ☆. After a closing quote, a leading particle continues the sentence.
    """
    text = text.rstrip()
    if text.endswith(("」", "』")):
        return not starts_with_particle(next_text)
    return has_terminator(text) or text.endswith(("☆", "★", "♡", "♥"))


def is_unpunctuated_boundary(text: str, next_text: str) -> bool:
    """Return True if a sentence ends between `text` and `next_text`, in Japanese captions that do not use 。"""
    return _UNPUNCTUATED_END.search(text.strip()[-8:]) is not None and not _QUOTATIVE.match(next_text.lstrip())


def starts_with_particle(text: str) -> bool:
    return _PARTICLE.match(text.lstrip()) is not None


def find_last_sentence_end(text: str) -> int:
    """Return the offset after the last complete sentence in `text`, or 0 if there is none."""
    for match in reversed(list(_INNER_TERMINATOR.finditer(text))):
        offset = match.end()
        if _is_inside_quotation(text, offset):
            continue
        if has_terminator(text[max(offset - 12, 0) : offset]) and not text[offset:].lstrip()[:1].islower():
            return offset
    return 0


def _is_inside_quotation(text: str, offset: int) -> bool:
    has_open_quote = text.rfind("「", 0, offset) > text.rfind("」", 0, offset)
    return has_open_quote or "」" in text[offset:].partition("「")[0]


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def get_separator(left: str, right: str) -> str:
    """Return the separator between two rows: "" in Japanese, or " " between words of a space-delimited language."""
    boundary = left[-1:] + right[:1]
    if len(boundary) < 2:
        return ""
    if has_unspaced_script(left) or has_unspaced_script(right):
        return " " if boundary.isascii() and boundary.isalpha() else ""
    return " "
