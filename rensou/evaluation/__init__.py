"""Automatic metrics, human ratings and blind judging studies for trained models."""
