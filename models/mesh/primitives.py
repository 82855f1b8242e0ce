"""The geometry that the CPU and the GPU share.

Every function is free of branches and takes float32 scalars (one CUDA thread) or 16-lane vectors (the CPU) alike.
Points and directions are (x, y, z) tuples; a box is its lowest and highest corner.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

ZERO, HALF, ONE, INFINITY = np.float32(0), np.float32(0.5), np.float32(1), np.float32(np.inf)
TINY = np.float32(1e-20)
ROUNDING = np.float32(1 + 2e-6)
EDGE_SLACK = np.float32(-2e-6)
FLAT = np.float32(1e-12)
UNSEEN = np.float32(1e30)


def select(chosen: Any, a: Any, b: Any) -> Any:
    return a if chosen else b


def minus(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def plus(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def times(a: Any, factor: Any) -> Any:
    return a[0] * factor, a[1] * factor, a[2] * factor


def magnitudes(a: Any) -> Any:
    return abs(a[0]), abs(a[1]), abs(a[2])


def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def ray(right: Any, down: Any, forward: Any, x: Any, y: Any) -> Any:
    """The world direction of the camera-frame ray (x, y, 1)."""
    return plus(plus(times(right, x), times(down, y)), forward)


def reciprocals(direction: Any) -> Any:
    """1 / direction, kept finite."""
    x, y, z = direction
    return (
        ONE / select(abs(x) < TINY, TINY, x),
        ONE / select(abs(y) < TINY, TINY, y),
        ONE / select(abs(z) < TINY, TINY, z),
    )


def point_distance2(a: Any, b: Any) -> Any:
    offset = minus(a, b)
    return dot(offset, offset)


def box_distance2(low: Any, high: Any, point: Any) -> Any:
    x, y, z = point
    nearest = min(max(x, low[0]), high[0]), min(max(y, low[1]), high[1]), min(max(z, low[2]), high[2])
    return point_distance2(nearest, point)


def triangle_distance2(frame: Any, point: Any) -> Any:
    """Squared distance to a triangle, given as the 20 numbers of `triangles.FRAME_ROWS`.

    The altitude onto the longest edge cuts it into two right triangles, and only the one on the point's side matters.
    """
    px, py, pz = point
    x = frame[3] + frame[0] * px + frame[1] * py + frame[2] * pz
    y = frame[7] + frame[4] * px + frame[5] * py + frame[6] * pz
    z = frame[11] + frame[8] * px + frame[9] * py + frame[10] * pz
    left = x < ZERO
    beyond = abs(x) - select(left, frame[12], frame[16])
    cos, sin = select(left, frame[13], frame[17]), select(left, frame[14], frame[18])
    along, outside = y * sin - beyond * cos, max(beyond * sin + y * cos, ZERO)
    past_ends = along - min(max(along, ZERO), select(left, frame[15], frame[19]))
    below = y < ZERO
    u, v = select(below, y, outside), select(below, max(beyond, ZERO), past_ends)
    return u * u + v * v + z * z


def may_be_nearest(low: Any, high: Any, reach2: Any, anchor: Any, point: Any) -> Any:
    """False if the point is out of the box's reach, or if the anchor is nearer everywhere in the box."""
    offset = minus(point, anchor)
    farther_at_centre = dot(offset, plus(offset, minus(plus(anchor, anchor), plus(low, high))))
    undominated = farther_at_centre <= dot(minus(high, low), magnitudes(offset))
    return undominated & (box_distance2(low, high, point) < reach2)


def boxes_distance2(low: Any, high: Any, other: Any) -> Any:
    above, below = minus(other[0], high), minus(low, other[1])
    gap = max(max(above[0], below[0]), ZERO), max(max(above[1], below[1]), ZERO), max(max(above[2], below[2]), ZERO)
    return dot(gap, gap)


def squares_to_beat(corner: Any, anchor: Any) -> Any:
    """Along each axis; a little more, so that rounding never drops the anchor's own patch."""
    x, y, z = minus(corner, anchor)
    return x * x * ROUNDING + TINY, y * y * ROUNDING + TINY, z * z * ROUNDING + TINY


def _along_axis(low: Any, high: Any, low_to_beat: Any, high_to_beat: Any, first: Any, last: Any) -> Any:
    """The gap between two spans, and the most by which a place in the second beats the anchor at the first's ends."""
    under, over = low - min(max(low, first), last), min(max(high, first), last) - high
    return max(max(under, over), ZERO), max(low_to_beat - under * under, high_to_beat - over * over)


def may_hold_nearest(low: Any, high: Any, reach2: Any, to_beat: Any, patch: Any) -> Any:
    """`may_be_nearest` for any point in the box `patch`. A difference of squared distances is a sum over the axes."""
    gap_x, lead_x = _along_axis(low[0], high[0], to_beat[0][0], to_beat[1][0], patch[0][0], patch[1][0])
    gap_y, lead_y = _along_axis(low[1], high[1], to_beat[0][1], to_beat[1][1], patch[0][1], patch[1][1])
    gap_z, lead_z = _along_axis(low[2], high[2], to_beat[0][2], to_beat[1][2], patch[0][2], patch[1][2])
    return (lead_x + lead_y + lead_z >= ZERO) & (gap_x * gap_x + gap_y * gap_y + gap_z * gap_z < reach2)


def box_entry(low: Any, high: Any, origin: Any, inverse: Any, limit: Any) -> Any:
    """Where a ray enters a box, in lengths of its direction; infinity if it does not before `limit`."""
    a, b = minus(low, origin), minus(high, origin)
    ax, ay, az = a[0] * inverse[0], a[1] * inverse[1], a[2] * inverse[2]
    bx, by, bz = b[0] * inverse[0], b[1] * inverse[1], b[2] * inverse[2]
    enter = max(max(min(ax, bx), min(ay, by)), max(min(az, bz), ZERO))
    leave = min(min(max(ax, bx), max(ay, by)), min(max(az, bz), limit))
    return select(enter <= leave * ROUNDING, enter, INFINITY)


def facing(a: Any, b: Any, c: Any, origin: Any) -> Any:
    """What all rays from one origin need of a triangle: the planes through its edges, its normal and its offset.

    Two triangles get exactly opposite planes for an edge that they share, so no ray slips between them.
    """
    ab, bc, ca = minus(b, a), minus(c, b), minus(a, c)
    a, b, c = minus(a, origin), minus(b, origin), minus(c, origin)
    normal = cross(ab, bc)
    has_area = dot(normal, normal) > FLAT * dot(ab, ab) * dot(bc, bc)
    offset = select(has_area, dot(normal, a), INFINITY)
    return cross(plus(a, b), ab), cross(plus(b, c), bc), cross(plus(c, a), ca), normal, offset


def hit(triangle: Any, direction: Any, near: Any) -> Any:
    """Where a ray meets either side of a `facing` triangle, in lengths of its direction; infinity for a miss."""
    first, second, third, normal, offset = triangle
    scale = ONE / dot(normal, direction)
    inside = min(min(dot(first, direction) * scale, dot(second, direction) * scale), dot(third, direction) * scale)
    distance = offset * scale
    return select((inside >= EDGE_SLACK) & (distance > near), distance, INFINITY)


def compile_with(jit: Callable[..., Any], **replaced: Any) -> Any:
    """A copy of this module whose functions are compiled by `jit` and call one another."""
    module = ModuleType(__name__)
    for name, value in globals().items():
        if isinstance(value, FunctionType) and value is not compile_with:
            value = jit(FunctionType(value.__code__, vars(module), name))
        setattr(module, name, replaced.get(name, value))
    return module
