"""PyTorch3D's cameras.

Its view frame has x left, y up and z forward, and it multiplies rows: `p_view = p_world @ R + T`. Its normalised device
coordinates (NDC) start at the middle of the image, grow to the left and upwards, and reach 1 at the nearer edges.
"""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, Pinhole
from pipeline.models.geometry.poses import invert, rigid
from pipeline.models.interop.arguments import (
    as_array,
    checked_poses,
    library,
    nearly_equal,
    require_camera,
    shared_by_batch,
)

_CAMERA_FROM_VIEW = np.diag([-1.0, -1.0, 1.0, 1.0])  # Half a turn about z, and so its own inverse.


def to_pytorch3d(world_from_camera: ArrayLike, camera: Camera, device: str | torch.device = "cpu") -> Any:
    """A batch of float32 `PerspectiveCameras` in NDC, one for each pose (..., 4, 4), in the same world and metres.

    `camera` is a `Pinhole`. Rasterised at `(camera.height, camera.width)`, the batch gives our pixels and depths.
    """
    rotations, translations = extrinsics_of(world_from_camera)
    focal_length, principal_point = intrinsics_of(camera)
    device = _usable(device)
    return _renderer().PerspectiveCameras(
        R=torch.tensor(rotations, dtype=torch.float32),
        T=torch.tensor(translations, dtype=torch.float32),
        focal_length=torch.tensor(np.tile(focal_length, (len(rotations), 1)), dtype=torch.float32),
        principal_point=torch.tensor(np.tile(principal_point, (len(rotations), 1)), dtype=torch.float32),
        image_size=torch.tensor([[camera.height, camera.width]] * len(rotations)),
        in_ndc=True,
        device=device,
    )


def from_pytorch3d(cameras: Any, image_size: int | tuple[int, int] | None = None) -> tuple[np.ndarray, Pinhole]:
    """`world_from_camera` (N, 4, 4) and the one lens of N `PerspectiveCameras` or `FoVPerspectiveCameras`.

    `image_size` is the rasteriser's, in pixels: (height, width), or the side of a square. By default it is the cameras'
    own. The world and its unit stay as they are.
    """
    renderer = _renderer()
    if not isinstance(cameras, renderer.PerspectiveCameras | renderer.FoVPerspectiveCameras):
        raise InputError(f"cameras must be PerspectiveCameras or FoVPerspectiveCameras, not {type(cameras).__name__}")
    world_from_camera = poses_from(as_array(cameras.R), as_array(cameras.T))

    own_size = cameras.get_image_size()
    height, width = height_and_width(own_size if image_size is None else image_size)
    # Lengths in screen space are in the cameras' own pixels, at whatever size they are rasterised.
    screen_size = [height, width] if own_size is None else own_size
    to_ndc = cameras.get_ndc_camera_transform(image_size=screen_size)
    view_to_ndc = cameras.get_projection_transform().compose(to_ndc)
    ndc_from_view = as_array(view_to_ndc.get_matrix()).swapaxes(-1, -2)
    return world_from_camera, pinhole_from(ndc_from_view, height, width)


def extrinsics_of(world_from_camera: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """PyTorch3D's R (N, 3, 3) and T (N, 3) for poses (..., 4, 4)."""
    poses = checked_poses("world_from_camera", world_from_camera).reshape(-1, 4, 4)
    view_from_world = invert(poses @ _CAMERA_FROM_VIEW)
    return view_from_world[:, :3, :3].swapaxes(1, 2), view_from_world[:, :3, 3]


def poses_from(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """`world_from_camera` (N, 4, 4) for PyTorch3D's R (N, 3, 3) and T (N, 3)."""
    view_from_world = checked_poses("cameras", rigid(rotations.swapaxes(-1, -2), translations))
    return invert(view_from_world) @ _CAMERA_FROM_VIEW


def intrinsics_of(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """A pinhole's focal length (2,) and principal point (2,) in NDC."""
    require_camera(camera)
    if not isinstance(camera, Pinhole):
        # Even with FishEyeCameras it bends only the vertices, and draws straight edges between them.
        raise InputError(
            f"PyTorch3D cannot rasterise the distortion of this {type(camera).__name__} lens exactly; "
            "pass camera.pinhole() to render without it"
        )
    middle, pixels_per_unit = _ndc_in_pixels(camera.height, camera.width)
    focal_length = np.array([camera.fx, camera.fy]) / pixels_per_unit
    principal_point = (middle - [camera.cx, camera.cy]) / pixels_per_unit
    return focal_length, principal_point


def pinhole_from(ndc_from_view: np.ndarray, height: int, width: int) -> Pinhole:
    """The lens that projection matrices (N, 4, 4) share, for an image of so many pixels. They multiply columns."""
    rows = ndc_from_view[:, [0, 1, 3]]  # The third only encodes depth, which differs by class and clipping planes.
    projection = shared_by_batch("lenses", rows.reshape(-1, 12)).reshape(3, 4)
    focal_length, principal_point = projection.diagonal()[:2], projection[:2, 2]

    plain = np.eye(3, 4)
    plain[:2, :2], plain[:2, 2] = np.diag(focal_length), principal_point
    if not nearly_equal(projection, plain).all():
        raise InputError("the cameras' K is not a pinhole's: it has a skew or an offset, or does not divide by z")

    middle, pixels_per_unit = _ndc_in_pixels(height, width)
    fx, fy = (focal_length * pixels_per_unit).tolist()
    cx, cy = (middle - principal_point * pixels_per_unit).tolist()
    return Pinhole(width, height, fx, fy, cx, cy)


def height_and_width(image_size: ArrayLike | torch.Tensor | None) -> tuple[int, int]:
    """In pixels, of one side, a pair (2,) or a batch's pairs (N, 2)."""
    if image_size is None:
        raise InputError("these cameras have no image size; pass the rasteriser's as image_size=(height, width)")
    sizes = as_array(image_size)
    pairs = np.repeat(sizes, 2) if sizes.ndim == 0 else sizes
    are_pairs = pairs.dtype.kind in "fiu" and pairs.shape[-1] == 2 and pairs.size > 0
    if not are_pairs or (pairs < 1).any() or (pairs != pairs.round()).any():
        raise InputError(f"image_size must be (height, width) in whole pixels, not {sizes.tolist()}")
    height, width = shared_by_batch("image sizes", pairs)
    return int(height), int(width)


def _ndc_in_pixels(height: int, width: int) -> tuple[np.ndarray, float]:
    """The origin of NDC as our (u, v), and the length of their unit."""
    return (np.array([width, height]) - 1) / 2, min(width, height) / 2


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:  # A torch without CUDA asserts.
        raise InputError(f"torch cannot use the device {device!r}: {error}") from None


def _renderer() -> ModuleType:
    return library("pytorch3d.renderer", "Install it from https://github.com/facebookresearch/pytorch3d")
