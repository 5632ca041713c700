"""Experiments: several seeds of several arms, compared on the same test pairs."""
