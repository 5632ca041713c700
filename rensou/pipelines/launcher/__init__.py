"""Runner selection, job submission and monitoring."""
