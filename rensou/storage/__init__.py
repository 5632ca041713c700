"""File I/O and the on-disk dataset format."""
