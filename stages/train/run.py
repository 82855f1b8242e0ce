"""A training run and its folder: checkpoints, the history, TensorBoard's log, and resuming."""

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from pipeline.cache import files
from pipeline.cache.documents import Described, differences
from pipeline.cache.files import Location
from pipeline.cache.folders import EXPORT_MANIFEST, STORE_ROOT, OutputFolder
from pipeline.cache.opening import open_cache
from pipeline.models.compute.devices import pick_device, torch_threads
from pipeline.models.compute.threads import usable_cores
from pipeline.models.errors import InputError
from pipeline.models.heads.registry import settings_class
from pipeline.models.heads.settings import HeadSettings
from pipeline.models.learning.binner import BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.binner.provenance import TrainingLabels, provenance_changes, rule_for, scene_changes
from pipeline.stages.binner.stored import BINNER
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.runs.checkpoints import BEST, LAST, Checkpoint, RunRecord, resume_point, write_checkpoint
from pipeline.stages.runs.familiarity import familiarity
from pipeline.stages.runs.history import HISTORY, Epoch, RunHistory
from pipeline.stages.runs.settings import MACHINE_SETTINGS, TrainSettings
from pipeline.stages.train.data import TrainingData, load_training_data
from pipeline.stages.train.default_head import default_head
from pipeline.stages.train.loop import Trainer
from pipeline.stages.train.parts import MOST_PARTS
from pipeline.stages.train.schedule import best_epoch, is_finished
from pipeline.stages.wording import counted, extent

TENSORBOARD = "tensorboard"
MAX_WORKERS = 4
"""More loader threads than this only queue for Python's lock."""


def train(
    cache_dir: Location,
    run_dir: Location,
    head: HeadSettings | None = None,
    settings: TrainSettings | None = None,
    *,
    binner: BinnerSettings | None = None,
    split: SplitSettings | None = None,
    resume: bool = False,
    overwrite: bool = False,
    feedback: Feedback = SILENT,
) -> RunHistory:
    """Train a head on a cache, and return the contents of history.json.

    With `resume`, go on from the last finished epoch, if there is one; settings that are not given are the run's own.
    """
    run = run_folder(run_dir)
    if resume and overwrite:
        raise InputError("choose one of --resume and --overwrite")
    if not (resume or overwrite) and _holds_a_run(run):
        raise InputError(
            f"{run} already holds a run: go on with --resume, replace it with --overwrite, or name another"
        )
    if any((run / name).exists() for name in (STORE_ROOT, EXPORT_MANIFEST)):
        raise InputError(f"{run} holds a cache; a run needs a folder of its own")
    out = OutputFolder(str(run), "train-from-cache", HISTORY, beside=(BEST, LAST, BINNER.file, TENSORBOARD))
    if not _holds_a_run(run) and (stored_history := out.claim(overwrite)) and stored_history.epochs:
        out.require_same(["its checkpoints are gone, but its history is there"], "run", overwrite=overwrite)
    successor = Path(out.successor.url)
    replaces = (overwrite and _holds_a_run(run)) or (resume and _holds_a_run(successor))
    folder = successor if replaces else run
    if resume and not replaces and successor.exists():
        feedback.say("The run that was to replace this one had not finished an epoch, so this one goes on.")
        files.remove(str(successor))
    last = resume_point(folder) if resume else None
    given = settings.model_dump(exclude_unset=True) if settings else {}
    if last:
        stored = last.record
        if head is None or head.name == stored.head:
            head = stored.settings_of_head().model_copy(update=head.model_dump(exclude_unset=True) if head else {})
        given = stored.train.model_dump(exclude=set(MACHINE_SETTINGS)) | given
        binner = stored.binner.settings.model_copy(update=binner.model_dump(exclude_unset=True) if binner else {})
        cache = open_cache(cache_dir)
        split = rule_for(cache, split, stored.binner.provenance.split)
        # Before the cache's binner is called stale: fitting it again would not help this run.
        labels = TrainingLabels.of(cache, split, stored.binner.settings.label)
        _refuse_resuming(run, provenance_changes(stored.binner.provenance, labels.provenance))
    head = head or settings_class(default_head(cache_dir))()
    settings = with_defaults(head, given)
    data = load_training_data(cache_dir, head, settings, run, binner, split, feedback)
    with closing(data.examples):
        history = fit(data, folder, settings, last, feedback)
    if replaces:
        out.succeed()
    return history


def _holds_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (BEST, LAST))


def run_folder(location: Location) -> Path:
    url = files.absolute(location)
    if files.is_remote(url):
        raise InputError(f"runs are written to a local folder, not to {url}")
    return Path(url)


def with_defaults(head: HeadSettings, given: Described) -> TrainSettings:
    return TrainSettings.model_validate({**head.training_defaults, **given})


def fit(
    data: TrainingData, run: Path, settings: TrainSettings, last: Checkpoint | None = None, feedback: Feedback = SILENT
) -> RunHistory:
    """Train into `run`, from the checkpoint `last` or else afresh, replacing any run that is there."""
    device = pick_device(settings.device)
    met = {*data.binner.provenance.scenes, *data.val_scenes}
    record = RunRecord(
        head=data.settings.name,
        head_settings=data.settings.model_dump(mode="json"),
        train=settings,
        binner=data.binner,
        evl=data.cache.settings("evl"),
        val_scenes=dict(data.val_scenes),
        snippets=len(data.keys),
        epochs=last.record.epochs if last else [],
        marks={scene: marks for scene, marks in data.cache.marks().items() if scene in met},
    )
    if last:
        _refuse_resuming(run, _changes(last.record, record))
    _clear(run, resuming=last is not None)
    _write_history(run, record)  # It marks the folder as a run's.
    BINNER.write(run, data.binner)
    feedback.say(
        f"Training {record.head} for {record.metric} on {device} with {data.settings.summary()}: "
        + f"{_size(data, data.train)}; "
        + (f"validating on {_size(data, data.val)}." if len(data.val) else "nothing is held out.")
    )
    if record.evl is not None and not record.reads_volumes:
        feedback.say("This head reads none of the cache's volumes.")
    epochs = record.epochs
    threads = settings.threads or data.settings.useful_threads or torch.get_num_threads()
    in_parts = data.settings.trains_in_parts and device.type == "cpu" and settings.precision != "bf16"
    parts = min(threads, MOST_PARTS) if in_parts else 1
    with torch_threads(threads // parts, None if in_parts else settings.threads or usable_cores()):
        trainer = Trainer(data, settings, device, settings.workers or min(usable_cores(), MAX_WORKERS), parts)
        if last:
            trainer.restore(last)
            feedback.say(f"Resuming after epoch {len(epochs)}.")
        with (
            SummaryWriter(str(run / TENSORBOARD)) as board,
            feedback.progress("train", settings.epochs * trainer.steps_per_epoch) as advance,
        ):
            advance(len(epochs) * trainer.steps_per_epoch)
            for epoch in epochs:
                _log(board, epoch)
            while not is_finished(settings, epochs):
                epochs.append(trainer.run_epoch(epochs, partial(advance, 1, _note(epochs[-1]) if epochs else "")))
                # The last checkpoint commits the epoch. Killed before it, a run redoes the epoch with the same result.
                if best_epoch(settings, epochs) == len(epochs):
                    write_checkpoint(str(run / BEST), record, trainer.weights())
                write_checkpoint(str(run / LAST), record, trainer.state())
                _write_history(run, record)
                _log(board, epochs[-1])
    history = _write_history(run, record)
    feedback.say(f"Best of {counted(len(epochs), 'epoch')}: {_note(epochs[history.best_epoch - 1])}")
    if familiarity(record, record.val_scenes, record.marks, record.marks).trained:
        feedback.say("It was validated in a building that it also trained in.")
    return history


def _size(data: TrainingData, indices: np.ndarray) -> str:
    buildings = {data.cache.scene(key): data.cache.building(key) for key in map(data.keys.__getitem__, indices)}
    return f"{counted(len(indices), 'snippet')} of {extent(len(buildings), len(set(buildings.values())))}"


def _refuse_resuming(run: Path, changes: list[str]) -> None:
    if changes:
        raise InputError(f"cannot resume {run}: {'; '.join(changes)}. Undo that, or train into another folder")


def _clear(run: Path, resuming: bool) -> None:
    """Remove what a killed run left, and the run itself unless it goes on. The log is always rebuilt."""
    if _holds_a_run(run):
        for name in (TENSORBOARD,) if resuming else (TENSORBOARD, LAST, BEST):
            files.remove(str(run / name))
    for leftover in run.glob(f".{'[0-9a-f]' * 16}{files.PARTIAL}"):
        leftover.unlink(missing_ok=True)


def _log(board: SummaryWriter, epoch: Epoch) -> None:
    for name, value in epoch.items():
        if value is not None and name != "epoch":
            board.add_scalar(name.replace("val_", "val/").replace("train_", "train/"), value, epoch["epoch"])
    board.flush()


def _changes(old: RunRecord, new: RunRecord) -> list[str]:
    if old.head != new.head:
        return differences(old.head, new.head, "the head")
    free = {*MACHINE_SETTINGS, "epochs", "patience"}
    return [
        *differences(old.head_settings, new.head_settings, "head"),
        *differences(old.train.model_dump(exclude=free), new.train.model_dump(exclude=free), "train"),
        *differences(old.binner.settings.model_dump(), new.binner.settings.model_dump(), "binner"),
        *provenance_changes(old.binner.provenance, new.binner.provenance),
        *scene_changes(old.val_scenes, new.val_scenes, "validation"),
        *differences(old.snippets, new.snippets, "the number of snippets"),
        *old.volume_changes(new.evl),
    ]


def _write_history(run: Path, record: RunRecord) -> RunHistory:
    history = RunHistory(head=record.head, best_epoch=best_epoch(record.train, record.epochs), epochs=record.epochs)
    HISTORY.write(run, history)
    return history


def _note(epoch: Epoch) -> str:
    names = [name for name in ("train_loss", "val_loss", "val_spearman", "val_regret") if epoch.get(name) is not None]
    return ", ".join(
        [f"epoch {epoch['epoch']}", *(f"{name.replace('_', ' ')} {epoch.get(name):.3f}" for name in names)]
    )
