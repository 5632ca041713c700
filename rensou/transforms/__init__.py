"""Plain functions that transform one recording, independent of Beam."""
