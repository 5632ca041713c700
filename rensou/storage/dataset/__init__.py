"""The dataset format: layout, catalogue, commit protocol, reader, verification and card."""
