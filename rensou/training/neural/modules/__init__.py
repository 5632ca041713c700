"""The torch modules of the conversation model."""
