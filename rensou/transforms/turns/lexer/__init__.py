"""Splits screens into tokens of text and of marks."""
