"""The trained head that comes with the package, and the settings that made it."""

from pathlib import Path

SHIPPED = "shipped"
WEIGHTS, RECIPE = (Path(__file__).with_name(name) for name in ("head.safetensors", "recipe.toml"))


def names_shipped(run: object) -> bool:
    """The word stands for the head wherever a run may be named, unless the user has a run of that name."""
    own = Path(SHIPPED)
    return run == SHIPPED and not (own.is_file() or any(own.glob("*.safetensors")))


def changes_that_matter(changes: list[str], is_shipped: bool) -> list[str]:
    """Of those to a head's label settings. The shipped head serves any camera and candidates, but no target."""
    return [change for change in changes if not is_shipped or change.startswith("label.target")]
