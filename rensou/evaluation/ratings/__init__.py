"""Rating forms, their CSV format, and the scores computed from them."""
