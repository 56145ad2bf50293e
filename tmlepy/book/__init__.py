"""The book's tables."""
