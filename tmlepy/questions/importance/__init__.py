"""`tp.importance`: that slope for each of many exposures (chapters 22 and 23)."""
