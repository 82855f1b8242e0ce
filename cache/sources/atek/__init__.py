"""ATEK shards, as ASE is distributed."""
