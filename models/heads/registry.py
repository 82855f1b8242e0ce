"""The heads by name. Nothing here imports torch until a head is built."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pipeline.models.errors import InputError
from pipeline.models.heads.settings import HeadSettings

if TYPE_CHECKING:
    from pipeline.models.heads.base import Head


# name: (settings class, head class), as module:attribute under models.heads
HEADS = {
    "vin-v1": ("vin.settings:VinV1Settings", "vin.v1:VinV1"),
    "vin-v2": ("vin.settings:VinV2Settings", "vin.v2:VinV2"),
    "sphereformer": ("sphereformer.settings:SphereFormerSettings", "sphereformer.head:SphereFormerHead"),
    "sightline": ("sightline.settings:SightlineSettings", "sightline.head:Sightline"),
    "scout": ("scout.settings:ScoutSettings", "scout.head:Scout"),
}
DEFAULT_HEAD, HEAD_FOR_TARGETS = "sightline", "scout"
"""The second is told where the target is, and is the default for a cache that has one."""


def settings_class(name: str) -> type[HeadSettings]:
    if name not in HEADS:
        raise InputError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
    return resolve_name(f"pipeline.models.heads.{HEADS[name][0]}")


def build_head(settings: HeadSettings, num_classes: int) -> "Head":
    """A head with fresh weights, from settings that have been `adapted`."""
    return resolve_name(f"pipeline.models.heads.{HEADS[settings.name][1]}")(settings, num_classes)
