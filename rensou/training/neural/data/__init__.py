"""Vocabulary, batching and frame loading for the neural stages."""
