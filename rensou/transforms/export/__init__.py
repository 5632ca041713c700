"""Writers of the export formats. Each exports the selected pairs of one recording."""
