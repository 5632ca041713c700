"""Arrow schemas, settings, typed records and errors."""
