"""The full-size frames, audio and dialogue context of a dataset's pairs."""
