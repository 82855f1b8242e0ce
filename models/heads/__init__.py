"""Networks that score candidate views without a mesh."""
