"""Telling poses of other conventions from ours: a world with z up, and cameras with y down and z forward."""

import numpy as np

_LEVEL, _STEEP, _SKYWARD = 0.2, np.sqrt(0.5), 0.85


def why_not_upright(walked: np.ndarray, candidates: np.ndarray) -> str | None:
    """Why most of the poses (N, 4, 4) cannot be those of a camera that is held upright. Either group may be empty."""
    groups = {name: poses for name, poses in (("walk", walked), ("candidates", candidates)) if len(poses)}
    # A camera that looks straight down has its top along some level axis too, but its right side stays level.
    some_are_tilted = any((np.abs(poses[:, 2, 0]) > _LEVEL).any() for poses in groups.values())
    for axis, letter in enumerate("xy"):
        tops_agree = all(abs(np.median(poses[:, axis, 1])) > _STEEP for poses in groups.values())
        if len(groups) > 1 and tops_agree and some_are_tilted:
            turn = "; (x, y, z) becomes (x, -z, y)" if letter == "y" else ""
            return f"the cameras' tops point along {letter}, and the world must have z up{turn}"
    for name, poses in groups.items():
        right, down, forward = poses[:, 2, :3].T
        if np.median(np.abs(right)) > _STEEP:
            return f"the cameras of the {name} lie on their side; the world must have z up, and a camera x to its right"
        if np.median(forward) > _SKYWARD:
            return f"the cameras of the {name} look straight up, as they would if their z were up and not forward"
        if np.median(down) > _LEVEL:
            return (
                f"the cameras of the {name} are upside down, as when OpenGL's axes are mistaken for OpenCV's or the "
                "other way round; negate the second and third column of each pose"
            )
    return None
