"""The trained head that comes with the package, and the settings that made it."""

from pathlib import Path

SHIPPED = "shipped"
"""Its name, where a run's would stand."""
WEIGHTS, RECIPE = (Path(__file__).with_name(name) for name in ("head.safetensors", "recipe.toml"))
