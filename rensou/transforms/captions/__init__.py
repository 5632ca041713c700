"""Caption decoders. Each converts one format into screens."""
