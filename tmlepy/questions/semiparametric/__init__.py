"""`tp.semiparametric`: an exposure's slope in a partially linear model (chapter 22 and A.15)."""
