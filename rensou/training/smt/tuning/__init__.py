"""Feature weight tuning by minimum error rate training."""
