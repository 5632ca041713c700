"""The example-based baseline: returns the response of the most similar training utterance."""
