"""Builds ARIB statements from literal bytes, so that decoder tests do not depend on the encoder's character tables."""

from rensou.demo import encoder
from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.arib import decode_arib

CLEAR, NEW_ROW, SMALL, MIDDLE, NORMAL, YELLOW, CYAN = (bytes([code]) for code in b"\x0c\x0d\x88\x89\x8a\x83\x86")


def encode_jis(text):
    """Encode `text` in the kanji set, invoked into GL."""
    return bytes(byte & 0x7F for byte in text.encode("euc_jp"))


def encode_csi(sequence):
    return b"\x9b" + sequence.encode()


def encode_position(x, y):
    return encode_csi(f"{x};{y} a")


def encode_delay(deciseconds):
    return bytes([0x9D, 0x20, 0x40 + deciseconds])


def build_stream(*statements, caption_format="arib", languages=("jpn",), utf8=False):
    """Return a stream with management data at 0 s and `statements` at 1, 11, 21... s.

    Each element is wrapped in a statement data group, unless it is already a complete PES payload.
    """
    payloads = [data if data.startswith(b"\x80\xff") else encoder.encode_statement(data) for data in statements]
    packets = [CaptionPacket(1.0 + 10 * index, payload) for index, payload in enumerate(payloads)]
    return CaptionStream(caption_format, [CaptionPacket(0, encoder.encode_management(languages, utf8=utf8)), *packets])


def decode_statements(*statements, language=None, drcs=None, duration=100, **options):
    return decode_arib(build_stream(*statements, **options), duration, language, drcs or {})


def decode_texts(*statements, **options):
    return [screen.text for screen in decode_statements(*statements, **options).screens]
