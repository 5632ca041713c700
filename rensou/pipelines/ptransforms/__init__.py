"""One module per PTransform, and the plain functions that they call. They never import the launcher."""
