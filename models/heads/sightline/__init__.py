"""The sightline head."""
