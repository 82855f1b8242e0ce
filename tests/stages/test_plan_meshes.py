"""`plan --mesh`: starts from one depth view, the classical planners, and collisions."""

import numpy as np
import pytest

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.nerfstudio import read_transforms
from pipeline.models.simulator.interiors.flats import random_flat
from pipeline.stages.observe.state import State
from tests.stages.test_plan import results
from tests.support.caches import pipeline
from tests.support.shards import room_mesh


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    scene, path = random_flat(np.random.default_rng(3), 1.0), tmp_path_factory.mktemp("flat") / "flat.ply"
    path.write_bytes(encode_ply(Mesh(scene.vertices, scene.faces)))
    return path


def explore(mesh, out, policies, *flags):
    pipeline("plan", "--mesh", mesh, "--policy", policies, "--starts", 2, "--steps", 15, "--out", out, *flags)
    poses = {
        name: [read_transforms(x)[0] for x in sorted(out.glob(f"poses/{name}/*/*"))] for name in policies.split(",")
    }
    return results(out), poses


def test_from_a_mesh_the_classical_planners_stand_between_chance_and_the_oracle(flat, tmp_path):
    document, poses = explore(flat, tmp_path, "oracle,gain,frontier,random", "--metric", "coverage")
    auc = {name: policy["auc"]["mean"] for name, policy in document["policies"].items()}
    assert auc["oracle"] > max(auc["gain"], auc["frontier"]) and min(auc["gain"], auc["frontier"]) > auc["random"]
    assert all(np.abs(np.array(some)[..., 2, 3] - 1.5).max() <= 0.5 + 1e-6 for some in poses.values())
    for figures in document["rollouts"]["gain"].values():
        coverage = np.array(figures["coverage"])
        assert (np.diff(coverage) >= 0).all() and (np.diff(figures["completion_cm"]) <= 0).all()
        np.testing.assert_allclose(figures["f_score"], 2 * coverage / (1 + coverage))
        np.testing.assert_allclose(figures["chamfer_cm"], np.divide(figures["completion_cm"], 2), atol=1e-3)
    assert explore(flat, tmp_path, "coverage")[0]["metric"] == "coverage"


def test_coverage_is_of_the_surface_that_can_be_seen(tmp_path):
    room = room_mesh()
    sealed = Mesh(
        np.r_[room.vertices, room.vertices + np.array([20, 0, 0])], np.r_[room.faces, room.faces + len(room.vertices)]
    )
    (tmp_path / "two.ply").write_bytes(encode_ply(Mesh(sealed.vertices + np.array([4e5, 0, 0]), sealed.faces)))
    document, poses = explore(
        tmp_path / "two.ply", tmp_path / "out", "oracle", "--metric", "coverage", "--max-climb", 0
    )
    assert document["policies"]["oracle"]["coverage"][-1]["mean"] > 0.93
    assert np.ptp(poses["oracle"][0][:, 2, 3]) == 0 and poses["oracle"][0][:, 0, 3].min() > 3.9e5


def test_candidates_without_the_mesh_seldom_collide_and_collisions_are_counted(flat, tmp_path, monkeypatch):
    policies = explore(flat, tmp_path / "known", "frontier,random", "--prune", "known")[0]["policies"]
    assert all(x["collisions"]["mean"] < 0.04 and x["metres"]["mean"] > 8 for x in policies.values())
    monkeypatch.setattr(State, "known_space", lambda state: None)
    document, poses = explore(flat, tmp_path / "blind", "random", "--prune", "known")
    stood_still = sum((np.abs(np.diff(some[:, :3, 3], axis=0)).max(axis=1) == 0).sum() for some in poses["random"])
    assert 0 < stood_still <= round(30 * document["policies"]["random"]["collisions"]["mean"]) <= stood_still + 2
