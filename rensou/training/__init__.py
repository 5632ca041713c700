"""Training and inference for the response generation models."""

import os

# Read when torch is imported. By default OpenMP threads spin-wait for milliseconds at each barrier,
# which slows small models many times over as soon as another process competes for a core.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
