"""`tp.tmle`: mean outcomes under the levels of a treatment, or under rules (chapters 4 to 14)."""
