"""VIN v1 and v2."""
