"""Working marginal structural models (chapter 9), over arms or along a dose."""
