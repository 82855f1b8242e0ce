"""What the candidates of a snippet aim at."""

from typing import NamedTuple

import numpy as np

from pipeline.cache.records import Snippet
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import moved, transform
from pipeline.models.oracle.elements import Region
from pipeline.stages.observe.settings import TargetSettings
from pipeline.stages.wording import WITHOUT_TARGET


class Target(NamedTuple):
    """The point (3,) to look at and the region to score in; None for what is not set."""

    point: np.ndarray | None
    region: Region | None


def find_target(snippet: Snippet, settings: TargetSettings, position: np.ndarray) -> Target:
    """Of several objects, the nearest to `position` (3,). A box or a point is given in a capture's own world."""
    world_from_given = np.eye(4) if snippet.capture_from_world is None else np.linalg.inv(snippet.capture_from_world)
    if settings.box is not None:
        given = Region.between(*settings.box)
        box = Region(
            moved(world_from_given, given.world_from_box), given.size * np.linalg.norm(world_from_given[:3, 0])
        )
    elif settings.object is not None:
        wanted = str(settings.object)
        matches = [box for box in snippet.boxes if wanted in ("any", box.category, str(box.instance_id))]
        if not matches:
            seen = ", ".join(sorted({box.category for box in snippet.boxes})) or "no object"
            raise InputError(f"{WITHOUT_TARGET} {wanted!r}; it sees {seen}")
        nearest = min(
            matches, key=lambda box: (np.linalg.norm(box.world_from_object[:3, 3] - position), box.instance_id)
        )
        box = Region(nearest.world_from_object, nearest.size)
    else:
        return Target(
            None if settings.point is None else transform(world_from_given, np.array([settings.point]))[0], None
        )
    region = Region(box.world_from_box, box.size + 2 * settings.margin) if settings.restrict else None
    return Target(box.world_from_box[:3, 3], region)
