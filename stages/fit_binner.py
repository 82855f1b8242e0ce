"""Fitting the binner on a cache's training scenes, and telling whether a stored one still fits them."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from cache import files
from cache.errors import DataError
from cache.reader import Cache, open_cache
from cache.store import differences
from models.binner import BINNER_VERSION, Binner, BinnerSettings, Provenance, fit_bins
from models.errors import InputError
from models.splits import SplitSettings, split_scenes
from stages.feedback import SILENT, Feedback
from stages.wording import listing

Location = str | PathLike[str]
Model = TypeVar("Model", bound=BaseModel)

BINNER_FILE = "binner.json"
PROGRESS_FILE = "binner.progress"
SAVE_EVERY = 5.0
"""Seconds between saves of the labels read so far."""


@dataclass(frozen=True)
class TrainingLabels:
    """A cache's labelled keys by training scene, and the fingerprints that a binner of them carries."""

    cache: Cache
    keys: dict[str, list[str]]
    provenance: Provenance

    @classmethod
    def of(cls, cache: Cache, split: SplitSettings) -> "TrainingLabels":
        scenes = labelled_scenes(cache)
        keys = {scene: scenes[scene] for scene in split_scenes(scenes, split)["train"]}
        digests = {scene: cache.digest(scene_keys) for scene, scene_keys in keys.items()}
        return cls(cache, keys, Provenance(labels=cache.settings("label") or {}, split=split, scenes=digests))


def labelled_scenes(cache: Cache) -> dict[str, list[str]]:
    scenes: dict[str, list[str]] = {}
    for key in cache.keys_with("rri"):
        scenes.setdefault(cache.scene(key), []).append(key)
    if not scenes:
        raise DataError(f"{cache.url} holds no labels; run `pipeline label` first")
    return scenes


def fit_binner(
    cache_dir: Location,
    settings: BinnerSettings | None = None,
    split: SplitSettings | None = None,
    feedback: Feedback = SILENT,
) -> Binner:
    """Fit on the training scenes and store the result in the cache. An interrupted fit goes on where it stopped."""
    labels = TrainingLabels.of(open_cache(cache_dir), split or _named_split(cache_dir, feedback))
    progress_url = files.join(labels.cache.url, PROGRESS_FILE)
    binner = _fit(labels, settings or BinnerSettings(), feedback, progress_url)
    write_binner(files.join(labels.cache.url, BINNER_FILE), binner)
    files.remove(progress_url)
    return binner


def stored_split(cache: str) -> SplitSettings:
    """That of the cache's binner, or else the automatic one."""
    return load_binner(cache).provenance.split if files.exists(files.join(cache, BINNER_FILE)) else SplitSettings()


def _named_split(cache_dir: Location, feedback: Feedback) -> SplitSettings:
    """Scenes that were held out by name stay so, or adding scenes and fitting again would train on them."""
    with suppress(DataError):
        split = load_binner(cache_dir).provenance.split
        if named := [*split.val_scenes, *split.test_scenes]:
            feedback.say(f"Holding out {listing(named)} as before; --holdout goes back to the automatic split.")
            return split
    return SplitSettings()


def binner_for_training(
    cache: Cache, settings: BinnerSettings | None, split: SplitSettings | None, feedback: Feedback
) -> Binner:
    """The cache's binner, or a new one if it has none or one with another class count. Writes nothing.

    The split and whatever `settings` leaves unset are those of the stored binner. A stale one is refused.
    """
    url = files.join(cache.url, BINNER_FILE)
    if not files.exists(url):
        feedback.say("The cache has no binner; fitting one for this run.")
        return _fit(TrainingLabels.of(cache, split or SplitSettings()), settings or BinnerSettings(), feedback)
    stored = load_binner(cache.url)
    wanted = stored.settings.model_copy(update=settings.model_dump(exclude_unset=True) if settings else {})
    labels = TrainingLabels.of(cache, split or stored.provenance.split)
    changes = provenance_changes(stored.provenance, labels.provenance)
    changes += differences(
        stored.settings.model_dump(), wanted.model_dump() | {"classes": stored.num_classes}, "binner"
    )
    if changes:
        raise InputError(f"{url} is stale: {'; '.join(changes)}. Run `pipeline fit-binner` again, with these settings")
    if wanted == stored.settings:
        return stored
    feedback.say(f"The cache's binner has {stored.num_classes} classes; fitting one of {wanted.classes} for this run.")
    return _fit(labels, wanted, feedback)


def provenance_changes(old: Provenance, new: Provenance) -> list[str]:
    changes = differences(old.labels, new.labels, "label")
    changes += differences(old.split.model_dump(), new.split.model_dump(), "split")
    return changes + scene_changes(old.scenes, new.scenes, "training")


def scene_changes(old: Mapping[str, str], new: Mapping[str, str], kind: str) -> list[str]:
    """What differs between two mappings of scenes to digests."""
    groups = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "with other labels": {scene for scene in old.keys() & new.keys() if old[scene] != new[scene]},
    }
    return [f"{kind} scenes {what}: {listing(sorted(scenes))}" for what, scenes in groups.items() if scenes]


def load_binner(folder: Location) -> Binner:
    """The binner of a cache or a run."""
    url = files.join(files.absolute(folder), BINNER_FILE)
    return parse_versioned(Binner, files.read_text(url), BINNER_VERSION, url, "run `pipeline fit-binner` again")


def write_binner(url: str, binner: Binner) -> None:
    document = binner.model_dump(mode="json")
    files.write_bytes(url, json.dumps(document | {"checksum": files.digest_json(document)}, indent=1).encode())


def plot_binner(binner: Binner, folder: Location) -> str:
    """Draw the labels' histogram with the edges, and return where."""
    from matplotlib.figure import Figure

    figure, url = Figure((8, 4)), files.join(files.absolute(folder), "binner.png")
    axes = figure.subplots()
    axes.stairs(binner.histogram_counts, binner.histogram_edges, fill=True)
    axes.vlines(binner.edges, 0, 1, transform=axes.get_xaxis_transform(), color="black", linewidth=0.6)
    axes.set(xlabel="stage-normalised RRI" if binner.stages else "RRI", ylabel="training labels", yscale="log")
    axes.set_title(f"The edges of {binner.num_classes} classes")
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=120)
    return url


def parse_versioned(kind: type[Model], text: str, version: int, url: str, remedy: str) -> Model:
    """A model from JSON that has a `version`, and a `checksum` of the rest."""
    try:
        document = json.loads(text)
        found, checksum = document["version"], document.pop("checksum", None)
        if not 1 <= found <= version:
            advice = "upgrade pipeline" if found > version else remedy
            raise DataError(f"{url} has format version {found}, and this program reads up to {version}; {advice}")
        model = kind.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{url} is damaged ({'.'.join(map(str, first['loc']))}: {first['msg']}); {remedy}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{url} is damaged ({error}); {remedy}") from error
    if checksum != files.digest_json(document):
        raise DataError(f"{url} is damaged (its checksum does not match); {remedy}")
    return model


def _fit(labels: TrainingLabels, settings: BinnerSettings, feedback: Feedback, progress_url: str = "") -> Binner:
    # Each scene's labels are kept under a name made of all they depend on, so none is counted twice or goes stale.
    names = {
        scene: files.digest_json([scene, sums, settings.stage]) for scene, sums in labels.provenance.scenes.items()
    }
    read = _saved_progress(progress_url) if progress_url else {}
    saved = time.monotonic()
    with feedback.progress("read labels", sum(map(len, labels.keys.values()))) as advance:
        for scene, keys in labels.keys.items():
            if names[scene] not in read:
                samples = (labels.cache[key] for key in keys)
                pairs = [np.stack(np.broadcast_arrays(x["rri"], settings.stage_of(x)), axis=1) for x in samples]
                read[names[scene]] = np.concatenate(pairs, dtype=np.float64)
            if progress_url and time.monotonic() - saved >= SAVE_EVERY:
                data = safetensors.numpy.save(read)
                files.write_bytes(progress_url, files.digest_bytes(data).encode() + data)
                saved = time.monotonic()
            advance(len(keys))
    rri, stage = np.concatenate([read[name] for name in names.values()]).T
    binner = fit_bins(rri, stage, settings, labels.provenance)
    if binner.method == "ties_apart":
        feedback.say(
            "Many labels are equal (views that gain nothing score 0), so tied values get a class of their own."
        )
    return binner


def _saved_progress(url: str) -> dict[str, np.ndarray]:
    """Nothing if the file is missing or damaged: it only saves time."""
    data = files.read_if_there(url) or b""
    return safetensors.numpy.load(data[32:]) if data[:32] == files.digest_bytes(data[32:]).encode() else {}
