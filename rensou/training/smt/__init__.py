"""Phrase-based response generation. `training.py` is the training pipeline; `decoding/decoder.py` is the decoder."""
