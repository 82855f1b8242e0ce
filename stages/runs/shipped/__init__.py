"""The trained head that comes with the package, and the settings that made it."""

from pathlib import Path

SHIPPED = "shipped"
WEIGHTS, RECIPE = (Path(__file__).with_name(name) for name in ("head.safetensors", "recipe.toml"))


def names_shipped(run: object) -> bool:
    """The word stands for the head wherever a run may be named, unless the user has a file or folder of that name."""
    return run == SHIPPED and not Path(SHIPPED).exists()
