"""The launcher and the worker of `rensou export`. The graph is in pipelines/export.py."""
