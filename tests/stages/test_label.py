from dataclasses import replace

import numpy as np
import pytest

from pipeline import Oracle, Region, Scorer, open_cache
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.registry import find_mesh
from pipeline.cache.store.writer import write_samples
from pipeline.models.geometry.cameras import Fisheye624, camera_from_array
from pipeline.models.geometry.clouds import merge_points
from pipeline.stages.label.shard import label_shard
from pipeline.stages.observe.settings import LabelSettings
from tests.support.caches import pipeline
from tests.support.shards import make_snippet, members_of, room_mesh, write_scene, write_tar

SMALL = {"camera": {"scale": 0.1}, "candidates": {"count": 8}}


def label(shard, earlier=(), threads=1, **options):
    settings, shard = LabelSettings.model_validate(SMALL | options), str(shard)
    return label_shard(
        shard,
        settings,
        mesh_of=lambda scene: find_mesh(scene, shard, None),
        earlier=[str(path) for path in earlier],
        threads=threads,
    )


def samples(shard, **options):
    return list(label(shard, **options).samples.values())


def rescored(sample, region=None):
    room = room_mesh()
    camera = camera_from_array(sample["camera"])
    return Oracle(room.vertices, room.faces).score(sample["points"], sample["world_from_camera"], camera, region)


def test_merging_equals_a_dictionary():
    rng = np.random.default_rng(0)
    points = rng.choice(np.array([-1.5, -0.0, 0.0, 1e-3, 2, 7, np.nan, np.inf], np.float32), (3000, 3))
    uncertainty, rows = rng.random(3000), {}
    for point, value in zip(points, uncertainty, strict=True):
        if np.isfinite(point).all():
            rows.setdefault(tuple(point), []).append(value)
    cloud = merge_points(points, uncertainty)
    assert [tuple(point) for point in cloud.points] == list(rows)
    assert cloud.obs_count.tolist() == [len(values) for values in rows.values()]
    np.testing.assert_allclose(cloud.inv_dist_std, [np.mean(values) for values in rows.values()], rtol=1e-6)


def test_stored_labels_are_the_oracles_for_the_stored_inputs(tmp_path):
    (shard,) = write_scene(tmp_path)
    first, second = samples(shard, store_depth=True)
    for name, value in vars(rescored(first)).items():
        np.testing.assert_allclose(first[name], value, rtol=1e-6, err_msg=name)
    np.testing.assert_array_equal((first["depth"] > 0).sum(axis=(1, 2)), first["valid_pixels"])
    np.testing.assert_array_equal(first["world_from_reference"], first["trajectory"][-1])
    radii = [
        np.linalg.norm((s["world_from_camera"] - s["world_from_reference"])[:, :3, 3], axis=1) for s in (first, second)
    ]
    assert not np.isclose(radii[0][:, None], radii[1]).any()


def test_only_the_seed_changes_the_draws(tmp_path):
    (shard,) = write_scene(tmp_path, snippets=3)
    expected = samples(shard)
    np.testing.assert_equal(samples(shard, threads=2), expected)
    np.testing.assert_equal(samples(shard, threads=7), expected)
    assert not np.array_equal(samples(shard, seed=1)[0]["rri"], expected[0]["rri"])
    write_tar(shard, members_of(make_snippet(number=2)))
    np.testing.assert_equal(samples(shard), expected[2:])


def test_the_fisheye_camera_leaves_the_corners_blind(tmp_path):
    sample = samples(write_scene(tmp_path)[0], camera={"model": "fisheye", "scale": 0.1}, store_depth=True)[0]
    assert isinstance(camera_from_array(sample["camera"]), Fisheye624)
    assert not sample["depth"][:, 0, 0].any() and sample["depth"][:, 12, 12].all()


def test_history_holds_every_earlier_frame_once(tmp_path):
    shards = write_scene(tmp_path, shards=2)
    write_samples(tmp_path / "cache", label(shards[1], earlier=shards[:1], history=True))
    *_, last = open_cache(tmp_path / "cache").values()
    frames = {}
    for snippet in (make_snippet(number=number) for number in range(4)):
        for frame, rows in zip(
            snippet.frame_ids, np.split(snippet.points, snippet.point_lengths.cumsum()), strict=False
        ):
            frames.setdefault(frame, rows)
    rows = np.concatenate(list(frames.values()))
    expected = merge_points(rows, np.zeros(len(rows)))
    np.testing.assert_equal(
        [last["points"], last["obs_count"], last["views_so_far"]], [expected.points, expected.obs_count, 4]
    )
    np.testing.assert_allclose(last["rri"], rescored(last).rri, rtol=1e-6)


def test_a_target_object_aims_the_views_and_restricts_the_score(tmp_path):
    (shard,) = write_scene(tmp_path)
    aimed = {"count": 8, "orientation": "target_point", "yaw_jitter": 0, "pitch_jitter": 0}
    sample = samples(shard, target={"object": "table", "margin": 0.05}, candidates=aimed)[0]
    table = next(box for box in make_snippet().boxes if box.category == "table")
    towards = table.world_from_object[:3, 3] - sample["world_from_camera"][:, :3, 3]
    np.testing.assert_allclose(np.cross(towards, sample["world_from_camera"][:, :3, 2]), 0, atol=1e-5)
    np.testing.assert_allclose(
        sample["rri"], rescored(sample, Region(table.world_from_object, table.size + 0.1)).rri, atol=1e-4
    )
    assert np.abs(sample["rri"] - rescored(sample).rri).max() > 0.05
    assert all(
        "it sees cabinet, table" in reason for reason in label(shard, target={"object": "piano"}).rejected.values()
    )


def test_a_snippet_that_cannot_be_labelled_says_why_and_spares_the_rest(tmp_path):
    (shard,) = write_scene(tmp_path)
    empty = make_snippet(number=1)
    write_tar(shard, members_of(make_snippet(), replace(empty, points=empty.points * np.nan)))
    result = label(shard)
    assert len(result.samples) == 1 and result.rejected == {empty.key: "it has no semidense points"}
    assert "too near the mesh" in label(shard, candidates={"min_mesh_distance": 9}).rejected[make_snippet().key]


@pytest.mark.parametrize(
    ("spoil", "diagnosis", "remedy"),
    [
        (lambda vertices: vertices * 1000, "millimetres", {"mesh_scale": 0.001}),
        (lambda vertices: vertices[:, [0, 2, 1]] * [1, 1, -1], "y up", {"mesh_up": "y"}),
        (lambda vertices: vertices * [1.2, 0.8, 1] + [0.4, 0.3, 0], "another scene", None),
    ],
)
def test_a_mesh_that_does_not_line_up_gives_no_labels(tmp_path, spoil, diagnosis, remedy):
    (shard,) = write_scene(tmp_path)
    expected, room = samples(shard), room_mesh()
    (shard.parent / "scene_ply_1.ply").write_bytes(encode_ply(Mesh(spoil(room.vertices), room.faces)))
    with pytest.raises(DataError, match=f"scene_ply_1.ply.*does not line up.*{diagnosis}"):
        label(shard)
    if remedy:
        np.testing.assert_allclose(samples(shard, **remedy)[0]["rri"], expected[0]["rri"], atol=1e-4)


def test_needless_mesh_options_are_diagnosed_too(tmp_path):
    with pytest.raises(DataError, match=r"metres \(--mesh-scale 1\) and z up"):
        label(write_scene(tmp_path)[0], mesh_scale=0.01, mesh_up="y")


def test_a_shard_from_ateks_own_writer(shared_data):
    result = label(shared_data / "atek" / "900001" / "shards-0000.tar", camera={}, candidates={})
    assert len(result.samples) == 2 and not result.rejected
    for sample in result.samples.values():
        assert sample["rri"].shape == (60,) and 0 < sample["rri"].min() < sample["rri"].max() < 1
        assert (sample["valid_pixels"] == 120 * 120).all()
        assert sample["accuracy_before"] == pytest.approx(0.002**2, rel=0.3)


def test_snippets_without_the_target_object_are_skipped_and_counted_unless_all_are(tmp_path):
    snippets = [make_snippet("1", 0), replace(make_snippet("1", 1), boxes=())]
    write_tar(tmp_path / "data/0.tar", members_of(*snippets))
    (tmp_path / "data/scene_ply_1.ply").write_bytes(encode_ply(room_mesh()))
    (tmp_path / "c.toml").write_text(
        '[label.target]\nobject = "table"\n[label.candidates]\ncount = 8\n[binner]\nclasses = 2\n[head]'
    )
    shards, run, config = ("--shards", tmp_path / "data"), tmp_path / "run", ("--config", tmp_path / "c.toml")
    assert "sees cabinet, table" in pipeline(
        "label", *shards, "--cache", tmp_path / "none", "--target-object", "piano", status=1
    )
    said = [pipeline("label", *shards, "--cache", tmp_path / "cache", *config)]
    train = "train-from-cache", "--cache", tmp_path / "cache", "--epochs", 1, "--no-holdout", *config
    assert "not told" not in pipeline(*train, "--out", run)
    assert "target_size" in Scorer.load(run).arrays
    assert "this head is not told" in pipeline(*train, "--head", "sightline", "--out", tmp_path / "untold")
    assert "label.target.object" in pipeline("evaluate", "--cache", tmp_path / "cache", "--split", "all")
    said.append(pipeline("predict", *shards, "--run", run))
    said.append(
        pipeline("plan", *shards, "--policy", f"{run},shipped", "--steps", 2, "--out", tmp_path / "plan", *config)
    )
    assert "shipped was trained on other labels" in said[-1]
    assert all("Skipped 1 snippet without the target object" in text for text in said)
