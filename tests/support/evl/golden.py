"""The snippets that efm3d's golden outputs were made from."""

from dataclasses import replace

import numpy as np

from pipeline.stages.observe.reading import read_shard


def golden_case(shared_data, frames):
    """The reference shard's first snippet, whole (20) or cut to its last 2 frames, and efm3d's outputs for it."""
    whole = next(read_shard(str(shared_data / "atek" / "900001" / "shards-0000.tar"), images=True))
    by_frame = {
        name: getattr(whole, name)[-frames:] for name in ("frame_ids", "world_from_camera", "point_lengths", "jpegs")
    }
    snippet = replace(whole, points=whole.points[-by_frame["point_lengths"].sum() :], **by_frame)
    name = {20: "golden_snippet0.npz", 2: "golden_snippet0_last2.npz"}[frames]
    return snippet, dict(np.load(shared_data / "evl" / name))


def assert_close(found, expected, mean, largest, name):
    error = np.abs(found - expected)
    assert found.shape == expected.shape and error.mean() <= mean and error.max() <= largest, (name, error.max())
