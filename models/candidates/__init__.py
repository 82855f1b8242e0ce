"""Candidate views around a reference pose: drawn at random, then pruned."""
