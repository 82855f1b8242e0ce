"""Every array that a cache may hold. docs/cache-format.md says what they mean."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Array(NamedTuple):
    """A letter in `shape` varies by snippet: N counts candidates, P points, T frames, D draws, K boxes, and S,
    X, Y and Z voxels.

    Heads may read an `input`, learn a `label`, and see nothing of a `record`. `made_by` is the part of the stage that
    computes it; "own module" is the file of the array's name in stages/label/labels. Small arrays are `packed` into
    one, since each Zarr array costs two files.
    """

    shape: tuple[int | str, ...]
    dtype: str
    stage: Literal["label", "evl"]
    role: Literal["input", "label", "record"]
    made_by: Literal["state", "candidates", "oracle", "own module", "evidence", "network"]
    packed: bool = False
    optional: bool = False

    @property
    def per_candidate(self) -> bool:
        return self.shape[:1] == ("N",)

    @property
    def is_pose(self) -> bool:
        return self.shape[-2:] == (4, 4)

    @property
    def is_volume(self) -> bool:
        return self.shape == _VOLUME


_VOLUME = "S", "S", "S"

SCHEMA = {
    "points": Array(("P", 3), "float32", "label", "input", "state"),
    "obs_count": Array(("P",), "int32", "label", "input", "state"),
    "inv_dist_std": Array(("P",), "float32", "label", "input", "state"),
    "trajectory": Array(("T", 4, 4), "float64", "label", "input", "state", packed=True),
    "world_from_reference": Array((4, 4), "float64", "label", "input", "state", packed=True),
    "camera": Array(("L",), "float64", "label", "input", "state", packed=True),
    "views_so_far": Array((), "int32", "label", "input", "state", packed=True),
    "world_from_target": Array((4, 4), "float64", "label", "input", "state", packed=True, optional=True),
    "target_size": Array((3,), "float64", "label", "input", "state", packed=True, optional=True),
    "map_sight": Array(("X", "Y", "Z"), "uint8", "label", "input", "state", optional=True),
    "map_covered": Array(("X", "Y", "Z"), "uint64", "label", "input", "state", optional=True),
    "map_votes": Array(("X", "Y", "Z"), "uint16", "label", "input", "state", optional=True),
    "world_from_map": Array((4, 4), "float64", "label", "input", "state", packed=True, optional=True),
    "capture_from_world": Array((4, 4), "float64", "label", "record", "state", packed=True, optional=True),
    "world_from_camera": Array(("N", 4, 4), "float64", "label", "input", "candidates"),
    "candidate_index": Array(("N",), "int32", "label", "record", "candidates", packed=True),
    "candidate_component": Array(("N",), "uint8", "label", "record", "candidates", packed=True),
    "draw_passed": Array(("D", 3), "bool", "label", "record", "candidates", packed=True),
    "draw_origin": Array(("D", 2), "uint8", "label", "record", "candidates", packed=True),
    "pruned": Array((3,), "int32", "label", "record", "candidates", packed=True),
    "rri": Array(("N",), "float32", "label", "label", "oracle"),
    "coverage_gain": Array(("N",), "float32", "label", "label", "oracle", packed=True),
    "accuracy_before": Array((), "float32", "label", "label", "oracle", packed=True),
    "completeness_before": Array((), "float32", "label", "label", "oracle", packed=True),
    "accuracy_after": Array(("N",), "float32", "label", "label", "oracle", packed=True),
    "completeness_after": Array(("N",), "float32", "label", "label", "oracle", packed=True),
    "valid_pixels": Array(("N",), "int32", "label", "label", "oracle", packed=True),
    "depth": Array(("N", "H", "W"), "float32", "label", "label", "own module", optional=True),
    "occ_input": Array(_VOLUME, "uint8", "evl", "input", "evidence"),
    "free_input": Array(_VOLUME, "uint8", "evl", "input", "evidence"),
    "counts": Array(_VOLUME, "uint8", "evl", "input", "evidence"),
    "world_from_voxel": Array((4, 4), "float64", "evl", "input", "evidence", packed=True),
    "voxel_extent": Array((6,), "float32", "evl", "input", "evidence", packed=True),
    "occ_pr": Array(_VOLUME, "float32", "evl", "input", "network"),
    "cent_pr": Array(_VOLUME, "float32", "evl", "input", "network"),
    "neck_feat": Array((64, *_VOLUME), "float16", "evl", "input", "network", optional=True),
    "voxel_feat": Array(("C", *_VOLUME), "float16", "evl", "input", "network", optional=True),
    "bbox_pr": Array((7, *_VOLUME), "float32", "evl", "input", "network", optional=True),
    "clas_pr": Array((29, *_VOLUME), "float32", "evl", "input", "network", optional=True),
    "box_world_from_object": Array(("K", 4, 4), "float64", "evl", "input", "network", packed=True, optional=True),
    "box_size": Array(("K", 3), "float32", "evl", "input", "network", packed=True, optional=True),
    "box_score": Array(("K",), "float32", "evl", "input", "network", packed=True, optional=True),
    "box_class": Array(("K",), "uint8", "evl", "input", "network", packed=True, optional=True),
}


def names(**wanted: object) -> frozenset[str]:
    """The arrays whose fields or properties have these values, as in `names(stage="evl", is_volume=True)`."""
    return frozenset(
        name for name, array in SCHEMA.items() if all(getattr(array, key) == value for key, value in wanted.items())
    )


def misfit(name: str, array: "np.ndarray", lengths: dict[int | str, int]) -> str | None:
    """How an array differs from the schema, if it does. `lengths` gathers what the letters of shapes stand for."""
    shape = SCHEMA[name].shape
    wanted = ", ".join(str(lengths.get(size, size)) for size in shape)
    fits = array.ndim == len(shape) and array.dtype.kind in "fiub"
    for size, found in zip(shape, array.shape, strict=False):
        fits &= found == (size if isinstance(size, int) else lengths.setdefault(size, found))
    return None if fits else f"{name} must be numbers of shape ({wanted}), not {array.dtype} of shape {array.shape}"
