"""The n-gram language model: estimation and queries."""
