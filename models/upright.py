"""Telling poses of other conventions from ours: a world with z up, and cameras with y down and z forward."""

import numpy as np

from models.errors import InputError

_LEVEL, _STEEP = 0.2, np.sqrt(0.5)
_ADVICE = "Scorer.load(RUN, check_upright=False) scores them all the same"


def require_upright(walked: np.ndarray, candidates: np.ndarray) -> None:
    """Refuse poses (N, 4, 4) of which most cannot be those of a camera that is held upright. Either may be empty."""
    groups = {name: poses for name, poses in (("walk", walked), ("candidates", candidates)) if len(poses)}
    tops = {name: -poses[:, :3, 1] for name, poses in groups.items()}
    # A camera that looks straight down is upright whichever way its top points, but then views differ in that.
    for axis, letter in enumerate("xy"):
        if len(groups) > 1 and all(abs(np.median(top[:, axis])) > _STEEP for top in tops.values()):
            turn = "; (x, y, z) becomes (x, -z, y)" if letter == "y" else ""
            raise InputError(f"the cameras' tops point along {letter}, and the world must have z up{turn}. {_ADVICE}")
    for name, poses in groups.items():
        if np.median(np.abs(poses[:, 2, 0])) > _STEEP:
            raise InputError(
                f"the cameras of the {name} lie on their side: the world must have z up, and a camera's x must point "
                f"to its right. {_ADVICE}"
            )
        if np.median(tops[name][:, 2]) < -_LEVEL:
            raise InputError(
                f"the cameras of the {name} are upside down, as OpenGL's and nerfstudio's are here: y must point down "
                f"and z forward, so multiply each pose by diag(1, -1, -1, 1) on the right. {_ADVICE}"
            )
