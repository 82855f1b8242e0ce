import numpy as np
import pytest
from pydantic import ValidationError

from pipeline.models.candidates.laws import draw_views
from pipeline.models.candidates.pruning import box_of, rules_passed, snippet_box
from pipeline.models.candidates.sampling import propose_views
from pipeline.models.candidates.settings import CandidateSettings, ViewLaw
from pipeline.models.geometry.poses import heading, invert, levelled, look, transform
from pipeline.models.mesh.index import MeshIndex
from tests.support.plain import oracle as plain

REFERENCE = look([1.0, -2.0, 1.5], 2.0, -0.4, 0.2)
STILL = {"yaw_jitter": 0, "pitch_jitter": 0}
WALL = MeshIndex([[1, -9, -9], [1, 9, -9], [1, 0, 9]], [[0, 1, 2]])


def drawn(frame=None, target=None, **options):
    frame = levelled(REFERENCE) if frame is None else frame
    return draw_views(ViewLaw(**options), 4000, frame, np.random.default_rng(0), target)


def offsets(poses):
    """Azimuth and elevation in degrees, and radius."""
    right, down, forward = transform(invert(levelled(REFERENCE)), poses[:, :3, 3]).T
    radius = np.sqrt(right**2 + down**2 + forward**2)
    return np.degrees(np.arctan2(-right, forward)), np.degrees(np.arcsin(-down / radius)), radius


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_positions_fill_the_limits_evenly():
    azimuth, elevation, radius = offsets(drawn())
    quantiles = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(azimuth, quantiles), np.linspace(-85, 85, 5), atol=3)
    np.testing.assert_allclose(np.quantile(radius, quantiles), np.linspace(0.5, 1.8, 5), atol=0.03)
    np.testing.assert_allclose([elevation.min(), elevation.max()], [-20, 25], atol=0.1)


def test_the_power_spherical_law_has_its_mean():
    whole = {"azimuth_span": 360, "min_elevation": -90, "max_elevation": 90}
    outward = unit(drawn(law="power_spherical", kappa=4, **whole)[:, :3, 3] - REFERENCE[:3, 3])
    np.testing.assert_allclose(outward.mean(axis=0), levelled(REFERENCE)[:3, 2] * 4 / 6, atol=0.02)
    looks = drawn(orientation="forward_rig", view_law="power_spherical", view_kappa=18, **STILL)[:, :3, 2]
    np.testing.assert_allclose(looks.mean(axis=0), levelled(REFERENCE)[:3, 2] * 0.9, atol=0.02)


def test_the_four_orientations():
    for orientation, sign in (("radial_away", 1), ("radial_towards", -1)):
        poses = drawn(orientation=orientation, **STILL)
        np.testing.assert_allclose(poses[:, :3, 2], sign * unit(poses[:, :3, 3] - REFERENCE[:3, 3]), atol=1e-9)
    target = np.array([3.0, 1, 0.5])
    poses = drawn(target=target, orientation="target_point", **STILL)
    np.testing.assert_allclose(poses[:, :3, 2], unit(target - poses[:, :3, 3]), atol=1e-9)
    np.testing.assert_allclose(
        drawn(REFERENCE, orientation="forward_rig", **STILL)[7, :3, :3], REFERENCE[:3, :3], atol=1e-9
    )
    vertical = drawn(min_elevation=90, max_elevation=90, **STILL)[:, :3, :3]
    np.testing.assert_allclose(np.linalg.det(vertical), 1)


def test_jitter_spans_its_limits_and_keeps_the_horizon_level():
    still, jittered = drawn(**STILL), drawn()
    turn = np.degrees(np.angle(np.exp(1j * (heading(jittered) - heading(still)))))
    tilt = np.degrees(np.arcsin(jittered[:, 2, 2]) - np.arcsin(still[:, 2, 2]))
    np.testing.assert_allclose([turn.min(), turn.max(), tilt.min(), tilt.max()], [-60, 60, -30, 30], atol=0.3)
    assert np.abs(jittered[:, 2, 0]).max() < 1e-12 and (jittered[:, 2, 1] < 0).all()
    assert np.abs(drawn(roll_jitter=10)[:, 2, 0]).max() == pytest.approx(np.sin(np.radians(10)), abs=0.01)


def test_each_rule_on_its_own():
    box, positions = np.array([[-1.0, -1, -1], [3, 1, 1]]), np.array([[0.5, 0, 0], [0, 2, 0], [0.85, 0, 0], [2, 0, 0]])
    expected = [[1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    np.testing.assert_array_equal(rules_passed(CandidateSettings(), np.zeros(3), positions, WALL, box), expected)
    off = CandidateSettings(inside_box=False, min_mesh_distance=0, collision_free=False)
    assert rules_passed(off, np.zeros(3), positions, WALL, box).all()


def test_a_reference_beside_a_wall_may_leave_it_but_not_cross_it():
    passed = rules_passed(
        CandidateSettings(), np.array([0.995, 0, 0]), np.array([[0.0, 1, 0], [2.5, 0, 0]]), WALL, None
    )
    assert passed[:, 2].tolist() == [True, False]


def test_the_box_is_the_smaller_one():
    points = np.array([[0, 0, 0], [2, 2, 2]], np.float32)
    assert snippet_box(box_of(points), np.array([[0.0, 0, 0], [1, 1, 7]]))[1].tolist() == [1, 1, 7]
    for bounds in (None, np.zeros((2, 3)), np.array([[0.0, 0, 0], [1, 1, 9]])):
        assert snippet_box(box_of(points), bounds)[1].tolist() == [2, 2, 2]


def test_resampling_finds_enough_views_that_truly_pass():
    vertices, faces, _, _ = plain.clutter(0, faces=150)
    options = {"index": MeshIndex(vertices, faces), "box": np.array([[-4, -3, 1.4], [0.6, 3, 2]])}
    once = propose_views(CandidateSettings(max_resamples=0), REFERENCE, np.random.default_rng(1), **options)
    enough = propose_views(CandidateSettings(), REFERENCE, np.random.default_rng(1), **options)
    assert 0 < len(once.draw) < len(enough.draw) == 60
    assert once.removed.sum() + len(once.draw) == 120 and once.removed[0] == (~once.passed[:, 0]).sum()
    np.testing.assert_array_equal(enough.draw, np.flatnonzero(enough.passed.all(axis=1))[:60])
    assert plain.distances2(vertices[faces], enough.world_from_camera[:, :3, 3]).min() > 0.2**2


def test_a_mixture_inherits_and_records_each_views_origin():
    parts = [
        {"count": 5, "orientation": "target_point"},
        {"count": 3, "orientation": "radial_towards", "min_radius": 1},
    ]
    settings = CandidateSettings.model_validate({"max_radius": 1.0, "mixture": parts, **STILL})
    assert CandidateSettings.model_validate_json(settings.model_dump_json()) == settings
    found = propose_views(settings, REFERENCE, np.random.default_rng(0), target=np.zeros(3))
    assert found.origin[found.draw].tolist() == [[0, 3]] * 5 + [[1, 1]] * 3
    radius = offsets(found.world_from_camera)[2]
    assert radius[:5].max() < 1 and radius[5:] == pytest.approx(1)


@pytest.mark.parametrize("options", [{"min_radius": 2}, {"min_elevation": 30}, {"view_law": "uniform_sphere"}])
def test_contradictory_settings_are_refused(options):
    with pytest.raises(ValidationError):
        CandidateSettings(**options)
