import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline.models.evl import layers, neck
from pipeline.models.evl.boxes import decode_boxes
from pipeline.models.evl.layout import parameter_shapes
from pipeline.models.evl.network import Network
from pipeline.models.geometry.poses import look, transform
from pipeline.models.volumes.grid import feature_camera
from pipeline.stages.observe.evidence import decode_frame, snippet_camera, snippet_evidence
from pipeline.stages.volumes.network import round_for_storage
from tests.support.evl.golden import assert_close, golden_case
from tests.support.evl.weights import seeded_weights
from tests.support.plain import evl as evl_plain
from tests.support.shards import make_snippet

FIELDS = ("occ_pr", "cent_pr", "bbox_pr", "clas_pr", "neck_feat", "voxel_feat")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build(channels=32, device="cpu", dtype=torch.float32):
    return Network(seeded_weights(channels), FIELDS, torch.device(device), dtype)


def run(network, snippet, side):
    """The images, their features and the volumes."""
    images = [torch.from_numpy(decode_frame(snippet, frame)) for frame in range(len(snippet.jpegs))]
    lifting = network.lifting(snippet_evidence(snippet, side), snippet.world_from_sensor, snippet_camera(snippet))
    features = network.encode(images)
    return images, features, {name: x.cpu().numpy() for name, x in network.volumes(features, lifting).items()}


def run_plain(channels, snippet, side):
    plain = evl_plain.PlainEvl(seeded_weights(channels))
    features = plain.features(np.stack([decode_frame(snippet, frame) for frame in range(len(snippet.jpegs))]))
    camera = feature_camera(snippet_camera(snippet))
    lifted = evl_plain.lift(features, snippet_evidence(snippet, side), snippet.world_from_sensor, camera)
    return {name: volume.numpy() for name, volume in plain.volumes(lifted).items()}


@pytest.mark.parametrize(("size", "channels"), [("desktop", 32), ("server", 64)])
def test_names_and_shapes_are_the_official_ones(shared_data, size, channels):
    official = json.loads((shared_data / "evl" / f"state_dict_{size}.json").read_text())
    assert parameter_shapes(channels) == {name: tuple(shape) for name, shape in official.items()}


@pytest.mark.parametrize("frames", [2, 20])
def test_network_matches_efm3d(shared_data, frames):
    snippet, golden = golden_case(shared_data, frames)
    network = build()
    images, features, volumes = run(network, snippet, 48)

    tokens = torch.cat(network.vit(images[-1][None])).movedim(-1, 1)
    assert_close(tokens[:, ::48].numpy(), golden["tokens"], 1e-4, 1e-4, "tokens")
    feat2d = layers.resize(features[-1][None], 288)[0].movedim(-1, 0)
    assert_close(feat2d[::4, ::6, ::6].numpy(), golden["feat2d"], 1e-4, 1e-4, "feat2d")
    for name in ("occ_pr", "cent_pr"):
        assert_close(round_for_storage(name, volumes[name]), golden[name], 1e-4, 1e-2, name)
    for name, (a, b) in {"voxel_feat": (1, 4), "neck_feat": (4, 4), "bbox_pr": (1, 6), "clas_pr": (1, 6)}.items():
        assert_close(volumes[name][::a, ::b, ::b, ::b], golden[name], 1e-4, 1e-2, name)


@pytest.mark.parametrize(
    ("channels", "device", "dtype", "onednn"),
    [
        (32, "cpu", torch.float32, True),
        (64, "cpu", torch.float32, False),
        (32, "cpu", torch.bfloat16, True),
        pytest.param(32, "cuda", torch.float32, False, marks=cuda),
        pytest.param(64, "cuda", torch.bfloat16, False, marks=cuda),
    ],
)
def test_network_matches_its_plain_twin(monkeypatch, channels, device, dtype, onednn):
    """On a small grid in several slabs, and images whose maps do not divide into Winograd's tiles."""
    monkeypatch.setitem(neck._SLAB_VOXELS, "cpu", 6 * 16**2)
    if not onednn:
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())  # As in a torch without those private operators.
    snippet = make_snippet(frames=2, side=40)
    volumes = run(build(channels, device, dtype), snippet, 16)[2]
    tolerances = (1e-5, 2e-4) if dtype == torch.float32 else (2e-2, 0.15)
    for name, expected in run_plain(channels, snippet, 16).items():
        assert_close(volumes[name], expected, *tolerances, name)


def test_boxes_are_the_peaks_best_first():
    cent, bbox, clas = np.zeros((48,) * 3, "f"), np.zeros((7, 48, 48, 48), "f"), np.zeros((29, 48, 48, 48), "f")
    grid = look([1, 2, 3], 0.3, 0.2)
    assert decode_boxes(cent, bbox, clas, grid)["box_world_from_object"].shape == (0, 4, 4)

    # Along x: a peak, its neighbour, and one that only that suppressed neighbour outshines. Elsewhere, a faint one.
    cent[5, 11, [23, 25, 27]], cent[40, 40, 40] = [0.9, 0.8, 0.7], 0.19
    bbox[:, 5, 11, 23], clas[3, 5, 11, 23] = [1, 2, 3, 0.1, 0, -0.1, np.pi / 2], 1
    boxes = decode_boxes(cent, bbox, clas, grid)
    np.testing.assert_allclose(boxes["box_score"], [0.9, 0.7])
    assert boxes["box_size"][0].tolist() == [1, 2, 3] and boxes["box_class"][0] == 3
    centre = np.array([23.5 / 12 - 2 - 0.1, 11.5 / 12, 5.5 / 12 - 2 + 0.1])
    found = transform(boxes["box_world_from_object"][0], np.array([[0, 0, 0], [1, 0, 0]]))
    np.testing.assert_allclose(found, transform(grid, centre + np.array([[0, 0, 0], [0, 1, 0]])), atol=1e-6)

    noise = np.random.default_rng(0).random(cent.shape, np.float32)
    assert len(decode_boxes(noise, bbox, clas, grid)["box_score"]) == 128


def test_storage_rounds_to_thirteen_significant_bits():
    values = (np.geomspace(1e-9, 6, 9999) * np.resize([1, -1], 9999)).astype(np.float32)
    assert 2**-14 < np.abs(round_for_storage("bbox_pr", values) / values - 1).max() <= 2**-13
    assert round_for_storage("occ_pr", np.float32([0, 1 - 1e-7, 1])).tolist() == [0, 1, 1]
    assert round_for_storage("neck_feat", values).dtype == np.float16
    with pytest.raises(ValueError, match="overflowed"):
        round_for_storage("occ_pr", np.float32([np.nan]))
