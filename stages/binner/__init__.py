"""`fit-binner`, and the stored binner."""
