"""The package version, in a module of its own so that any layer can import it without a cycle."""

__version__ = "0.2.0"
