"""Layers and features that several heads use."""
