"""The SphereFormer head."""
