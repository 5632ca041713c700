"""Demuxing of MPEG transport streams, without FFmpeg."""
