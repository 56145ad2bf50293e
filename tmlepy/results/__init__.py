"""The results object, with its tables, diagnostics and plots. Labels come back here."""
