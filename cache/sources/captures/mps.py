"""What Aria's Machine Perception Services write of a recording: its trajectory, its lenses and its points."""

import ast
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from pipeline.cache import files
from pipeline.cache.meshes.semidense import MAX_DIST_STD, MAX_INV_DIST_STD, read_semidense
from pipeline.cache.sources.captures.base import (
    MAX_FRAMES,
    CaptureSource,
    Recording,
    RowFinder,
    Sightings,
    check_count,
    first_of,
    in_file,
    poses_of,
    required,
)
from pipeline.cache.sources.captures.told import Reading
from pipeline.cache.tables import read_columns, side_by_side

FRAME_MICROSECONDS = 100_000
"""The trajectory has a thousand poses a second; ASE's snippets have ten."""

_TRAJECTORY, _CALIBRATION = "closed_loop_trajectory.csv", "online_calibration.jsonl"
_POINTS = "semidense_points.csv.gz", "global_points.csv.gz", "semidense_points.csv", "global_points.csv"
_OBSERVATIONS = "semidense_observations.csv.gz", "semidense_observations.csv"
_TIME = "tracking_timestamp_us"
_POSITION = [f"t{axis}_world_device" for axis in "xyz"]
_QUATERNION = [f"q{axis}_world_device" for axis in "wxyz"]
_GRAVITY = [f"gravity_{axis}_world" for axis in "xyz"]
_RGB_SENSORS = {(2880, 2880): 1415 / 2880, (1408, 1408): 1415 / 2816, (4032, 3024): 2202 / 4032}
"""By size, the valid radius in widths of the image."""


class Mps(CaptureSource):
    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        return folder if _TRAJECTORY in names or _CALIBRATION in names else None

    def parts(self, shard: str) -> list[str]:
        needed = required(shard, _TRAJECTORY), required(shard, _CALIBRATION), required(shard, *_POINTS)
        return [*needed, *filter(None, [first_of(shard, *_OBSERVATIONS)])]

    def read(self, capture: str, reading: Reading) -> Recording:
        trajectory_url, calibration_url, points_url, *observations = self.parts(capture)
        with in_file(calibration_url):
            camera, device_from_camera = _rgb_camera(calibration_url)
        with in_file(trajectory_url):
            frames, notes = _frames(trajectory_url)
            poses = poses_of(side_by_side(frames, *_QUATERNION), side_by_side(frames, *_POSITION))
        with in_file(points_url), files.open_file(points_url) as stream:
            cloud = read_semidense(stream, zipped=points_url.endswith(".gz"), graph=frames["graph_uid"][0])
            if not len(cloud.points):
                raise ValueError(f"none of its {cloud.listed:,} points is confident and in the trajectory's world")
        notes.append(
            f"{len(cloud.points):,} of {cloud.listed:,} points are kept, with inv_dist_std up to {MAX_INV_DIST_STD} "
            f"and dist_std up to {MAX_DIST_STD}"
        )
        return Recording(
            frame_ids=frames[_TIME],
            world_from_camera=poses @ device_from_camera,
            cameras=[camera] * len(poses),
            points=cloud.points,
            inv_dist_std=cloud.inv_dist_std,
            sightings=partial(_sightings, observations[0], frames[_TIME], cloud.ids) if observations else None,
            up=tuple((-side_by_side(frames[0], *_GRAVITY)).tolist()),
            notes=tuple(notes),
        )


def _table(url: str, columns: Mapping[str, str]) -> Iterator[np.ndarray]:
    with files.open_file(url) as stream:
        yield from read_columns(stream, columns, zipped=url.endswith(".gz"))


def _frames(url: str) -> tuple[np.ndarray, list[str]]:
    """The rows nearest to each tenth of a second, in the graph that has most. A lost track starts another graph."""
    columns = {"graph_uid": "S64", _TIME: "i8"} | dict.fromkeys([*_POSITION, *_QUATERNION, *_GRAVITY], "f8")
    blocks, start = [], None
    for table in _table(url, columns):
        start = table[_TIME][0] if start is None else start
        blocks.append(_nearest_to_ticks(table, start))
    if start is None:
        raise ValueError("it has no poses")
    frames, notes = _nearest_to_ticks(np.concatenate(blocks), start), []
    check_count(len(frames), MAX_FRAMES, "tenths of a second")
    graphs = Counter(frames["graph_uid"].tolist())
    graph, count = graphs.most_common(1)[0]
    if len(graphs) > 1:
        notes.append(f"it has {len(graphs)} separate worlds, and the longest is used: {count / len(frames):.0%} of it")
    return frames[frames["graph_uid"] == graph], notes


def _nearest_to_ticks(table: np.ndarray, start: int) -> np.ndarray:
    ticks, past = np.divmod(table[_TIME] - start + FRAME_MICROSECONDS // 2, FRAME_MICROSECONDS)
    order = np.lexsort((np.abs(past - FRAME_MICROSECONDS // 2), ticks))
    return table[order[np.unique(ticks[order], return_index=True)[1]]]


def _sightings(url: str, times: np.ndarray, ids: np.ndarray) -> Sightings:
    finder, borders = RowFinder(ids), (times[1:] + times[:-1]) // 2
    with in_file(url):
        for table in _table(url, {"uid": "i8", f"frame_{_TIME}": "i8"}):
            yield finder.sightings(np.searchsorted(borders, table[f"frame_{_TIME}"]), table["uid"])


def _rgb_camera(url: str) -> tuple[np.ndarray, np.ndarray]:
    """The lens and `device_from_camera`, from the first line. Later lines differ by less than a pixel at our size."""
    line = files.as_text(files.read_bytes(url, 0, 2**20), url).lstrip().partition("\n")[0]
    try:
        entry = json.loads(line)
        cameras = entry["CameraCalibrations"]
        if isinstance(cameras, str):  # Before June 2023 the list was written as Python prints it.
            cameras = ast.literal_eval(cameras)
        labels = [camera["Label"] for camera in cameras]
        if "camera-rgb" not in labels:
            raise ValueError(f"it has no camera-rgb, only {', '.join(labels)}")
        place = labels.index("camera-rgb")
        size = entry["ImageSizes"][place] if "ImageSizes" in entry else None
        return _lens(cameras[place]["Projection"], size), _mounting(cameras[place]["T_Device_Camera"])
    except (json.JSONDecodeError, SyntaxError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"its first line is no calibration of Aria's ({type(error).__name__}: {error})") from None


def _lens(projection: Mapping[str, Any], size: list[int] | None) -> np.ndarray:
    params = np.array(projection["Params"], np.float64)
    if params.shape != (15,):
        raise ValueError(f"its camera-rgb has the model {projection['Name']}, not FisheyeRadTanThinPrism")
    # Older output leaves the size to the sensor's.
    width, height = size or min(_RGB_SENSORS, key=lambda sensor: abs(sensor[0] / 2 - params[1]))
    return np.array([width, height, *params, width * _RGB_SENSORS.get((width, height), 1.0)])


def _mounting(pose: Mapping[str, Any]) -> np.ndarray:
    w, axis = pose["UnitQuaternion"]
    return poses_of(np.array([[w, *axis]], np.float64), np.array([pose["Translation"]], np.float64))[0]
