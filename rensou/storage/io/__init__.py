"""File systems, atomic writes, locks, text decoding, tabular files and the CPU count."""
