"""A thin adapter to efm3d, the official implementation, for those who have it importable."""

import contextlib
import io
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.models.errors import InputError
from pipeline.models.evl.layers import full_precision
from pipeline.models.evl.layout import VIT
from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.interop.efm3d import to_wrappers
from pipeline.models.volumes.evidence import MAX_FRAME_POINTS, Evidence
from pipeline.models.volumes.grid import DESKTOP_SIDE

Arrays = dict[str, np.ndarray]

_VOLUMES = {"neck_feat": "neck/occ_feat", "voxel_feat": "voxel/feat"} | {
    name: name for name in ("occ_pr", "cent_pr", "bbox_pr", "clas_pr")
}


def import_efm3d() -> Path:
    """The folder of the efm3d package, once its model has been imported."""
    try:
        return Path(str(import_module("efm3d.model.evl").__file__)).parents[1]
    except Exception as error:  # a torchvision built for another torch raises RuntimeError
        raise InputError(
            f"the efm3d backbone needs efm3d and its requirements to be importable ({error}). Put a clone of "
            "https://github.com/facebookresearch/efm3d on PYTHONPATH, or leave out --backbone"
        ) from error


class OfficialEvl:
    """efm3d's unmodified model, built from its own configuration."""

    def __init__(self, weights: dict[str, Tensor], side: int, device: torch.device) -> None:
        package = import_efm3d()
        name = "evl_inf_desktop.yaml" if side == DESKTOP_SIDE else "evl_inf.yaml"
        config = import_module("omegaconf").OmegaConf.load(package / "config" / name)
        config.taxonomy_file = str(package.parent / config.taxonomy_file)
        # efm3d demands a file of DINOv2's weights, all of which the checkpoint then replaces.
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            config.video_backbone.image_tokenizer.ckpt_path = path = f"{folder}/dinov2.pth"
            torch.save({key.removeprefix(VIT): value for key, value in weights.items() if key.startswith(VIT)}, path)
            self.model = import_module("hydra.utils").instantiate(config)
        self.model.load_state_dict(weights, strict=True)
        self.model.to(device).eval()
        self.device = device

    def __call__(
        self,
        images: np.ndarray,
        world_from_sensor: np.ndarray,
        camera: Fisheye624,
        points: np.ndarray,
        point_lengths: np.ndarray,
    ) -> tuple[Evidence, Arrays, Arrays]:
        """One snippet's evidence, volumes and boxes, all efm3d's own. `images` is (T, S, S, 3) uint8, as stored."""
        batch = self._batch(images, world_from_sensor, camera, points, point_lengths)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), full_precision():
            torch.manual_seed(0)
            out = self.model(batch)
            boxes = out["obbs_pr_nms"][0].remove_padding()
            box_poses = out["voxel/T_world_voxel"] @ boxes.T_world_object
        volumes = {name: _array(out[key][0].squeeze(0)) for name, key in _VOLUMES.items()}
        masks = (mask.astype(np.uint8) for mask in (*volumes["voxel_feat"][-2:], _array(out["voxel/counts"][0])))
        evidence = Evidence(_array(out["voxel/T_world_voxel"].matrix[0].double()), *masks)
        return (
            evidence,
            volumes,
            {
                "box_world_from_object": _array(box_poses.matrix.double()),
                "box_size": _array(boxes.bb3_diagonal),
                "box_score": _array(boxes.prob[:, 0]),
                "box_class": _array(boxes.sem_id[:, 0].byte()),
            },
        )

    def _batch(
        self, images: np.ndarray, poses: np.ndarray, camera: Fisheye624, points: np.ndarray, lengths: np.ndarray
    ) -> dict[str, Any]:
        """The snippet frame is the world, and the rig is the camera."""
        aria, keys = import_module("efm3d.aria"), import_module("efm3d.aria.aria_constants")
        padded = np.full((len(lengths), min(lengths.max(), MAX_FRAME_POINTS), 3), np.nan, np.float32)
        for frame, rows in zip(padded, np.split(points, np.cumsum(lengths)[:-1]), strict=True):
            frame[: len(rows)] = rows[: len(frame)]
        snippet_from_rig, lenses = to_wrappers(poses[None], camera)
        batch = {
            keys.ARIA_IMG[0]: torch.from_numpy(images).movedim(-1, 1).contiguous()[None] / 255,
            keys.ARIA_CALIB[0]: lenses,
            keys.ARIA_IMG_T_SNIPPET_RIG[0]: snippet_from_rig,
            keys.ARIA_SNIPPET_T_WORLD_SNIPPET: aria.PoseTW.from_matrix(torch.eye(4)[None, None]),
            keys.ARIA_POINTS_WORLD: torch.from_numpy(padded)[None],
        }
        return {key: value.to(self.device) for key, value in batch.items()}


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().cpu().numpy()
