"""Restores an ARIB caption stream from b24tovtt's WebVTT, whose cues are data groups in tsreadex's escaped form.

`%HH` is a byte, `%^X` a C1 control code, `%={...%=}` a block that is preceded by its 24-bit size, and `%+{...%+}`
Base64. Everything else is UTF-8 text. A group's size and CRC are omitted.
"""

import base64
import re
from collections.abc import Iterable

from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.subtitles.cues import MAX_CUE_MARKUP, TimedText, check_cue_length

B24_VOICE = re.compile(r"<v b24caption([0-8])>")

_TAG = re.compile(r"</?[cv]>|\n")
_ENTITIES = (("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&"))
_TOKEN = re.compile(r"%([0-9A-Fa-f]{2})|%\^([@-_])|%=([{}])|%\+\{([^%]*)%\+\}|([^%]+)|%")
_PES_PREFIX, _GROUP_HEADER_SIZE, _NO_CRC = b"\x80\xff\xf0", 3, bytes(2)
_CLEAR_STATEMENT = "%{:02X}%00%00%3F%={{%1F%20%={{%0C%=}}%=}}"  # formatted with the first header byte


def restore_arib_stream(cues: Iterable[TimedText]) -> CaptionStream:
    """Return the stream of `cues`. A malformed group becomes a packet that the decoder counts as damaged."""
    packets: list[CaptionPacket] = []
    sorted_cues = sorted(cues, key=lambda cue: cue.start)
    for cue, next_cue in zip(sorted_cues, [*sorted_cues[1:], None], strict=False):
        check_cue_length(len(cue.text), MAX_CUE_MARKUP)
        _, *fields = B24_VOICE.split(cue.text)
        packets += [CaptionPacket(cue.start, _build_payload(group)) for group in fields[1::2]]
        # A cue lasts until the next statement, unless it is the last or the converter cut a chapter after it.
        if fields and (next_cue is None or cue.end < next_cue.start):
            packets.append(CaptionPacket(cue.end, _build_payload(_CLEAR_STATEMENT.format(int(fields[-2]) << 2))))
    return CaptionStream("arib", packets)


def _build_payload(escaped_group: str) -> bytes:
    text = _TAG.sub("", escaped_group)
    for entity, character in _ENTITIES:
        text = text.replace(entity, character)
    try:
        group = _unescape_group(text)
        header, body = group[:_GROUP_HEADER_SIZE], group[_GROUP_HEADER_SIZE:]
        return _PES_PREFIX + header + len(body).to_bytes(2) + body + _NO_CRC
    except (ValueError, OverflowError):
        return _PES_PREFIX


def _unescape_group(text: str) -> bytes:
    data = bytearray()
    block_starts: list[int] = []
    for byte, control, brace, encoded, literal in (token.groups() for token in _TOKEN.finditer(text)):
        if byte:
            data.append(int(byte, 16))
        elif control:
            data += chr(ord(control) + 0x40).encode()
        elif literal:
            data += literal.encode()
        elif encoded is not None:
            data += base64.b64decode(encoded)
        elif brace == "{":
            data += bytes(3)
            block_starts.append(len(data))
        elif brace and block_starts:
            start = block_starts.pop()
            data[start - 3 : start] = (len(data) - start).to_bytes(3)
        else:
            raise ValueError("invalid escape sequence")
    if block_starts:
        raise ValueError("unterminated block")
    return bytes(data)
