"""Treatments over time (chapters 24 to 26, A.11 and A.16), by sequential regression.

People are sorted by how long they were followed, so those still present are always the first rows.
"""
