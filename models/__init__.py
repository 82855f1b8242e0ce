"""What computes: arrays in, arrays out."""
