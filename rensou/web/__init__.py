"""The report, the chat page and the judging page."""
