"""The one decoder."""
