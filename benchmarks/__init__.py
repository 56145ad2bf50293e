"""The studies behind the measured figures in the docs. See README.md."""
