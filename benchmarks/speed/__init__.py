"""Time and memory of tmlepy alone."""
