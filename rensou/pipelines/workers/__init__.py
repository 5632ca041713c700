"""Decoder subprocesses and per-device models of a Beam worker."""
