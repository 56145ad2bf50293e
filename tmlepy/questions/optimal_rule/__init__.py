"""A learned rule for whom to treat, and its value (Luedtke and van der Laan 2016)."""
