"""Fitting the binner on a cache's training scenes, and telling whether a stored one still fits them."""

import time
from contextlib import suppress

import numpy as np
import safetensors.numpy

from pipeline.cache import files
from pipeline.cache.documents import differences
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.errors import InputError
from pipeline.models.learning.binner import Binner, BinnerSettings, Provenance, fit_bins
from pipeline.models.learning.splits import SPLITS, SplitRule, SplitSettings, split_scenes
from pipeline.stages.binner.provenance import TrainingLabels, extended_rule, provenance_changes, rule_for
from pipeline.stages.binner.stored import BINNER
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.wording import listing

SAVED_LABELS = "binner.progress"
SAVE_EVERY = 5.0
"""Seconds between saves of the labels read so far."""


def fit_binner(
    cache_dir: Location,
    settings: BinnerSettings | None = None,
    split: SplitSettings | None = None,
    feedback: Feedback = SILENT,
) -> Binner:
    """Fit on the training scenes and store the result in the cache. An interrupted fit goes on where it stopped."""
    cache, stored, settings = open_cache(cache_dir), None, settings or BinnerSettings()
    with suppress(DataError):
        stored, metric = (earlier := BINNER.read(cache_dir)).provenance, earlier.settings.metric
        settings = settings if "metric" in settings.model_fields_set else settings.model_copy(update={"metric": metric})
    rule = split if isinstance(split, SplitRule) else extended_rule(cache, split or _named(stored, feedback), stored)
    labels = TrainingLabels.of(cache, rule, settings.label)
    _say_split(cache, rule, feedback)
    saved_url = files.join(labels.cache.url, SAVED_LABELS)
    binner = _fit(labels, settings, feedback, saved_url)
    BINNER.write(labels.cache.url, binner)
    files.remove(saved_url)
    return binner


def _named(stored: Provenance | None, feedback: Feedback) -> SplitSettings:
    """Scenes that were held out by name stay so, or adding scenes and fitting again would train on them."""
    if stored and (named := [*stored.split.val_scenes, *stored.split.test_scenes]):
        feedback.say(f"Holding out {listing(named)} as before; --holdout goes back to the automatic split.")
        return stored.split.asked
    return SplitSettings()


def _say_split(cache: Cache, rule: SplitRule, feedback: Feedback) -> None:
    buildings = cache.buildings()
    names = {split: {buildings[scene] for scene in scenes} for split, scenes in split_scenes(buildings, rule).items()}
    if held_out := [f"{listing(sorted(names[split]))} for {split}" for split in SPLITS[1:] if names[split]]:
        feedback.say(f"Held out: {'; '.join(held_out)}.")
    if rule.holdout and not rule.val_scenes and not names["test"]:
        feedback.say("No scene is left for the test; label a third, or judge with --split val.")
    if seen := names["train"] & (names["val"] | names["test"]):
        feedback.say(f"Other walks through {listing(sorted(seen))} train, so figures there are of a seen building.")


def binner_for_training(
    cache: Cache, settings: BinnerSettings | None, split: SplitSettings | None, feedback: Feedback
) -> Binner:
    """The cache's binner, or a new one if it has none or one of other classes or another metric. Writes nothing.

    The split and whatever `settings` leaves unset are those of the stored binner. A stale one is refused.
    """
    url = BINNER.url(cache.url)
    if not files.exists(url):
        feedback.say("The cache has no binner; fitting one for this run.")
        rule = rule_for(cache, split)
        _say_split(cache, rule, feedback)
        settings = settings or BinnerSettings()
        return _fit(TrainingLabels.of(cache, rule, settings.label), settings, feedback)
    stored = BINNER.read(cache.url)
    wanted = stored.settings.model_copy(update=settings.model_dump(exclude_unset=True) if settings else {})
    labels = TrainingLabels.of(cache, rule_for(cache, split, stored.provenance.split), stored.settings.label)
    changes = provenance_changes(stored.provenance, labels.provenance)
    changes += differences(
        stored.settings.model_dump(),
        wanted.model_dump() | stored.settings.model_dump(include={"classes", "metric"}),
        "binner",
    )
    if changes:
        raise InputError(f"{url} is stale: {'; '.join(changes)}. Run `pipeline fit-binner` again, with these settings")
    if wanted == stored.settings:
        return stored
    if wanted.metric != stored.settings.metric:
        feedback.say(
            f"The cache's binner is for {stored.settings.metric}; fitting one of {wanted.metric} for this run."
        )
        return _fit(TrainingLabels.of(cache, labels.provenance.split, wanted.label), wanted, feedback)
    feedback.say(f"The cache's binner has {stored.num_classes} classes; fitting one of {wanted.classes} for this run.")
    return _fit(labels, wanted, feedback)


def _fit(labels: TrainingLabels, settings: BinnerSettings, feedback: Feedback, saved_url: str = "") -> Binner:
    # Each scene's labels are kept under a name made of all they depend on, so none is counted twice or goes stale.
    names = {
        scene: files.digest_json([scene, sums, settings.stage]) for scene, sums in labels.provenance.scenes.items()
    }
    read = _saved_labels(saved_url) if saved_url else {}
    saved = time.monotonic()
    with feedback.progress("read labels", sum(map(len, labels.keys.values()))) as advance:
        for scene, keys in labels.keys.items():
            if names[scene] not in read:
                samples = (labels.cache[key] for key in keys)
                pairs = [
                    np.stack(np.broadcast_arrays(x[settings.label], settings.progress_of(x)), axis=1) for x in samples
                ]
                read[names[scene]] = np.concatenate(pairs, dtype=np.float64)
            if saved_url and time.monotonic() - saved >= SAVE_EVERY:
                data = safetensors.numpy.save(read)
                files.write_bytes(saved_url, files.digest_bytes(data).encode() + data)
                saved = time.monotonic()
            advance(len(keys))
    gains, progress = np.concatenate([read[name] for name in names.values()]).T
    binner = fit_bins(gains, progress, settings, labels.provenance)
    if binner.method == "ties_apart":
        feedback.say(
            "Many labels are equal (views that gain nothing score 0), so tied values get a class of their own."
        )
    return binner


def _saved_labels(url: str) -> dict[str, np.ndarray]:
    """Nothing if the file is missing or damaged: it only saves time."""
    data = files.read_if_there(url) or b""
    return safetensors.numpy.load(data[32:]) if data[:32] == files.digest_bytes(data[32:]).encode() else {}
