"""Phrase extraction and phrase table estimation."""
