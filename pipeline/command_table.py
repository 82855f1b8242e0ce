"""The commands by name. Each module loads only when it is called, so that starting is instant."""

from importlib import import_module
from typing import NamedTuple

import click


class Entry(NamedTuple):
    module: str
    table: str
    summary: str


COMMANDS = {
    "demo": Entry("demo", "demo", "Run everything on simulated scenes and write a report."),
    "synth": Entry("synth", "synth", "Simulate walks through buildings as ATEK shards with meshes."),
    "label": Entry("caches.label", "label", "Draw candidate views and store their exact RRI and coverage gain."),
    "cache-evl": Entry("caches.cache_evl", "evl", "Store EVL's volumes for each snippet."),
    "fit-binner": Entry("heads.fit_binner", "binner", "Fit the labels' quantile classes on the training scenes."),
    "train-from-cache": Entry("heads.train_from_cache", "train", "Train a head that scores views."),
    "train-shipped": Entry("heads.train_shipped", "train-shipped", "Train the shipped head again, from nothing."),
    "evaluate": Entry("heads.evaluate", "evaluate", "Measure a trained head beside the baselines."),
    "ablate": Entry("heads.ablate", "ablate", "Train and compare a grid of settings."),
    "predict": Entry("heads.predict", "predict", "Rank candidate views for new snippets, with no mesh."),
    "plan": Entry("planning.plan", "plan", "Choose views one after another and compare policies."),
    "score": Entry("score", "score", "Run the oracle on your own mesh, points and cameras."),
    "export": Entry("caches.export", "export", "Write the cache as WebDataset shards."),
    "report": Entry("report", "report", "Write one HTML page to browse a cache and a run, a plan, or captures."),
    "status": Entry("caches.status", "status", "Show what a cache holds and what it lacks."),
    "verify": Entry("caches.verify", "verify", "Check every checksum of a cache."),
    "drop": Entry("caches.drop", "drop", "Delete scenes or a stage's results from a cache."),
}
"""In the order of use: each command's module, its table in a configuration file, and its line in the help."""


def load_command(name: str) -> click.Command:
    return import_module(f"pipeline.commands.{COMMANDS[name].module}").command
