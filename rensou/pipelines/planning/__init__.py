"""Input discovery and incremental build planning."""
