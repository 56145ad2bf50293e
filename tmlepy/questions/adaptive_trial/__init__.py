"""`tp.AdaptiveTrial`: allocation that learns as patients enrol (chapter 29)."""
