"""Arrays and snippets, as the page's scripts take them."""

import base64
import zlib
from typing import Any

import numpy as np

from pipeline.cache.sources.atek.layout import short_key
from pipeline.models.geometry.poses import heading
from pipeline.report.geometry import FloorPlan, frusta, stands
from pipeline.report.snippets import SnippetView

FRUSTUM_SIZE = 0.16


def pack(values: np.ndarray, dtype: str) -> dict[str, Any]:
    """An array rounded to `dtype` on a scale of its own, for the page's `unpack`. NaN becomes null there."""
    missing, known = int(np.iinfo(dtype).max), np.isfinite(values)
    largest = float(np.abs(values[known]).max(initial=0))
    whole = largest < missing and (values[known] % 1 == 0).all()
    scale = 1 if whole else largest / (missing - 1)
    rounded = np.where(known, np.round(values / scale), missing).astype(np.dtype(dtype).newbyteorder("<"))
    data = base64.b64encode(zlib.compress(rounded.tobytes())).decode()
    return {"type": dtype, "shape": values.shape, "scale": scale, "missing": missing, "data": data}


def short_name(key: str, scene: str, building: str) -> str:
    """A walk through a user's mesh has a long number, which ends in that of the walk."""
    is_walk = scene.isdigit() and building not in ("", scene)
    return short_key(key).replace(scene, f"{building} …{scene[-3:]}", 1) if is_walk else short_key(key)


def packed_floor(floor: FloorPlan | None) -> dict[str, Any] | None:
    if floor is None:
        return None
    return {"box": floor.box.tolist(), "walls": pack(floor.walls, "int16"), "heights": pack(floor.heights, "int8")}


def bearings(world_from_camera: np.ndarray) -> list[float]:
    """Degrees clockwise from the top of a floor plan."""
    return (90 - np.degrees(heading(world_from_camera))).round(1).tolist()


def packed_view(view: SnippetView, name: str, facts: str) -> dict[str, Any]:
    geometry = {"points": view.points, "trajectory": view.trajectory}
    geometry["frusta"] = frusta(view.poses, view.camera, FRUSTUM_SIZE)
    arrays = {name: pack(values, "int16") for name, values in geometry.items()}
    arrays["stands"] = pack(stands(view.points, 0).astype(np.float32), "uint8")
    if view.mesh:
        arrays |= {"vertices": pack(view.mesh.vertices, "int16"), "faces": pack(view.mesh.faces, "uint32")}
    return {
        "key": view.key,
        "name": name,
        "facts": facts,
        "numbers": view.numbers.tolist(),
        "values": {name: np.nan_to_num(values).tolist() for name, values in view.values.items()},
        "bearings": bearings(view.poses),
        "close_up": view.close_up(0.8).tolist(),
        "floor": packed_floor(view.floor),
        "arrays": arrays,
        "depth": [pack(np.sqrt(np.where(depth > 0, depth, np.nan)), "uint8") for depth in view.depth],
        "depth_of_points": view.depth_of_points,
        "volumes": {name: pack(volume, "uint8") for name, volume in view.volumes.items()},
    }
