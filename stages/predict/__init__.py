"""`predict` and `Scorer`: a trained head in use."""
