"""What every question stands on, in arrays alone.

Read `steps`, `stage` and `estimators`, in that order, beside chapters 4 to 7 of the book.
"""
