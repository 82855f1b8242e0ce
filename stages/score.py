"""The oracle on a user's own mesh, points and cameras."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from cache.errors import DataError
from cache.meshes import load_points
from cache.transforms import read_transforms
from models.cameras import views_by_camera
from models.errors import InputError
from models.oracle.elements import Region
from models.oracle.oracle import Scores
from stages.label_mesh import oracle_for
from stages.label_settings import LabelSettings


def score_files(mesh: str, points: str, cameras: str, settings: LabelSettings, device: str = "auto") -> Scores:
    """Scores in the order of the file's frames. Of `settings`, the mesh's, the target's box and the oracle's apply."""
    views, cloud = read_transforms(cameras), load_points(points)
    with _naming(cameras):
        by_camera = views_by_camera(views.cameras)
    oracle = oracle_for(mesh, settings, device)
    with _naming(f"{mesh} and {points}"):
        region = settings.target.box and Region.between(*settings.target.box)
        reconstruction = oracle.begin(cloud[np.isfinite(cloud).all(axis=1)], region)
        if settings.check_alignment:
            reconstruction.require_alignment(settings.mesh_up, settings.mesh_scale)
    with _naming(cameras):
        parts = [reconstruction.score(views.world_from_camera[chosen], camera) for camera, chosen in by_camera.items()]
    order = np.argsort(np.concatenate(list(by_camera.values())))
    joined = dict(vars(parts[0]))
    for name in [name for name, value in joined.items() if np.ndim(value)]:
        joined[name] = np.concatenate([vars(part)[name] for part in parts])[order]
    return Scores(**joined)


@contextmanager
def _naming(files: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DataError(f"{files}: {error}") from None
