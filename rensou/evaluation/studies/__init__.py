"""Blind human-evaluation studies: prompts, questions and rating collection."""
