"""What the candidates of a snippet aim at."""

from typing import NamedTuple

import numpy as np

from pipeline.cache.records import Snippet
from pipeline.models.errors import InputError
from pipeline.models.oracle.elements import Region
from pipeline.stages.observe.settings import TargetSettings


class Target(NamedTuple):
    """The point (3,) to look at and the region to score in; None for what is not set."""

    point: np.ndarray | None
    region: Region | None


def find_target(snippet: Snippet, settings: TargetSettings, position: np.ndarray) -> Target:
    """Of several objects, the nearest to `position` (3,)."""
    if settings.box is not None:
        box = Region.between(*settings.box)
    elif settings.object is not None:
        wanted = str(settings.object)
        matches = [box for box in snippet.boxes if wanted in ("any", box.category, str(box.instance_id))]
        if not matches:
            seen = ", ".join(sorted({box.category for box in snippet.boxes})) or "no object"
            raise InputError(f"it does not see the target object {wanted!r}; it sees {seen}")
        nearest = min(
            matches, key=lambda box: (np.linalg.norm(box.world_from_object[:3, 3] - position), box.instance_id)
        )
        box = Region(nearest.world_from_object, nearest.size)
    else:
        return Target(None if settings.point is None else np.array(settings.point), None)
    region = Region(box.world_from_box, box.size + 2 * settings.margin) if settings.restrict else None
    return Target(box.world_from_box[:3, 3], region)
