"""Derives a series name from a programme title or a file name, by removing its episode number and its tags."""

import re
import unicodedata
from pathlib import PurePosixPath

from rensou.schemas.programme import Programme

_NUMBER = r"[\d〇一二三四五六七八九十百千壱弐参拾]+"
_SQUARED_MARKS = re.compile("[\U0001f100-\U0001f2ff]")  # such as 🈑, which NFKC would convert to a plain character
_TAG = re.compile(r"\[[^]]*\]|【[^】]*】|<[^>]*>|\([字再新終初生解二多デ]\)")
_DATE = re.compile(
    r"\(?(?<!\d)(?:(?:19|20)\d\d[-_./年]?\d\d?[-_./月]?\d\d?日?(?:[-_ T]?\d\d(?:[-_.:時分]?\d\d){1,4}[分秒]?)?"
    r"|\d\d?月\d\d?日)(?![\dpi])(?:\([月火水木金土日]\))?\)?"
)
# The name ends at the first episode or season number, or at a release's technical description.
_EPISODE = re.compile(
    rf"第\s*{_NUMBER}\s*[話回夜幕章週部期羽局怪弾]|[#♯]\s*\d+|\(\d+\)|\d+\s*話|最終[回話]|その\s*{_NUMBER}|[前中後]編"
    r"|\s-\s\d+|\s\d{2,3}\s|(?<!^)(?<![a-z\d])(?:\d+x\d\d+|\d+(?:st|nd|rd|th)(?![a-z])|\d{3,4}[pi]\b|(?:web|bd|dvd)-?(?:rip|dl)"
    r"|(?:episode|ep|vol|part|season|series)[-.\s]*\d|[se]\d)",
    re.IGNORECASE,
)
_SUBTITLE = re.compile(r"(?<=\S)\s*[「『▽▼★◆◇]")
_TRAILING_NUMBERS = re.compile(r"(?:[-\s.]+\d+)+$")
_SEPARATORS = " -_:~・,"


def derive_series(programme: Programme) -> str | None:
    """Return the series that the broadcast declares, or else the title without its episode number."""
    return programme.series or _remove_episode(programme.title or "")


def derive_recording_series(programme: Programme, path: str) -> str | None:
    """Return `derive_series(programme)`, or else the series in the file name of `path`."""
    name = _remove_episode(PurePosixPath(path).stem.replace("_", " ")) or ""
    return derive_series(programme) or name.rstrip(f"0123456789.{_SEPARATORS}") or None


def _remove_episode(title: str) -> str | None:
    text = unicodedata.normalize("NFKC", _SQUARED_MARKS.sub(" ", title))
    # A title such as 【推しの子】第1話 has nothing but a tag before its episode number.
    for candidate in (_TAG.sub(" ", text), text):
        name = _DATE.sub(" ", candidate).strip(_SEPARATORS)
        if match := _EPISODE.search(name) or _SUBTITLE.search(name):
            name = name[: match.start()]
        if name := " ".join(_TRAILING_NUMBERS.sub("", name.rstrip(f"(.「{_SEPARATORS}")).split()):
            return name
    return None
