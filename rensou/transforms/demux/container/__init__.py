"""Demuxing of MP4, Matroska and other containers through FFmpeg."""
