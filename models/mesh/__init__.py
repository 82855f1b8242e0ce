"""A mesh, indexed for rays and distances, and what of it is the building."""
