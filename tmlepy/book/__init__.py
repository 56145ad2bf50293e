"""The book's simulation tables, run through the public interface."""

from tmlepy.book.contents import table, tables

__all__ = ["table", "tables"]
