"""The launcher and the worker of `rensou embed`. The graph is in pipelines/embed.py."""
