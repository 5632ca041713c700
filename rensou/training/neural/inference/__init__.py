"""Beam search, reply scoring and nearest-frame search with a trained model."""
