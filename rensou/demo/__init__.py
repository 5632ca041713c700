"""Synthetic sample broadcasts with original scripts and images."""
