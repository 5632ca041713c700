"""ARIB STD-B24 decoding: the captions and service information strings of ISDB broadcasts."""

from rensou.transforms.captions.arib.codes import decode_arib_string
from rensou.transforms.captions.arib.decoder import decode_arib, find_unknown_glyphs
from rensou.transforms.captions.arib.drcs import UnknownGlyph

__all__ = ["UnknownGlyph", "decode_arib", "decode_arib_string", "find_unknown_glyphs"]
