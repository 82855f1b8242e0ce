"""The heads by name. Nothing here imports torch until a head is built."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Self

from models.errors import InputError
from models.settings import Settings

if TYPE_CHECKING:
    from models.heads.base import Head

Shapes = Mapping[str, tuple[int, ...]]

# name: (settings class, head class), as module:attribute under models.heads
HEADS = {
    "vin-v1": ("vin_settings:VinV1Settings", "vin_v1:VinV1"),
    "vin-v2": ("vin_settings:VinV2Settings", "vin_v2:VinV2"),
    "sphereformer": ("sphereformer_settings:SphereFormerSettings", "sphereformer:SphereFormerHead"),
    "sightline": ("sightline_settings:SightlineSettings", "sightline:Sightline"),
}
DEFAULT_HEAD = "sightline"


class HeadSettings(Settings):
    """The base of each head's options: the [head] table."""

    name: ClassVar[str]
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values of the [train] table that suit this head; the user's own win."""

    def arrays(self) -> tuple[str, ...]:
        """The cached arrays that `prepare` reads, beside `world_from_camera`, `world_from_reference` and `camera`."""
        raise NotImplementedError

    def adapted(self, shapes: Shapes) -> Self:
        """These settings with whatever depends on the cache filled in, given the array shapes of one sample."""
        return self

    @property
    def useful_threads(self) -> int | None:
        """1 for a network of small operations, None for all cores.

        torch's threads wait for each other after every operation, which costs small ones dearly on a busy machine.
        """
        return None

    def summary(self) -> str:
        """What the head reads, for the user."""
        return ", ".join(self.arrays())


def settings_class(name: str) -> type[HeadSettings]:
    if name not in HEADS:
        raise InputError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
    return resolve_name(f"models.heads.{HEADS[name][0]}")


def build_head(settings: HeadSettings, num_classes: int) -> "Head":
    """A head with fresh weights, from settings that have been `adapted`."""
    return resolve_name(f"models.heads.{HEADS[settings.name][1]}")(settings, num_classes)
