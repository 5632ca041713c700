"""Character-grid broadcast caption formats: CEA-608 and DVB teletext."""
