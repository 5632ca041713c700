"""Detects passages of caption text that recur between recordings, regardless of punctuation and segmentation."""
