"""From new snippets to a trained head's inputs, by the very code and settings that filled its cache."""

from collections.abc import Sequence

from cache.records import Sample, Snippet
from models.errors import InputError
from stages.cache_evl import check_checkpoint, evl_samples
from stages.cache_evl_inputs import snippet_camera, snippet_evidence
from stages.cache_evl_settings import EXTRA_FIELDS, EvlSettings
from stages.checkpoints import RunRecord
from stages.history import Start
from stages.label_inputs import observe
from stages.label_settings import LabelSettings


class Observer:
    """Makes a head's inputs of snippets.

    `checkpoint` holds EVL's weights, for a head that reads the network's outputs.
    """

    def __init__(self, record: RunRecord, checkpoint: str | None = None, device: str = "cpu") -> None:
        self.labels, self.device = LabelSettings.from_described(record.binner.provenance.labels), device
        self.arrays, stored = record.settings_of_head().arrays(), record.evl or {}
        self.side, self.network = record.grid_side, None
        if record.needs_network:
            if checkpoint is None:
                raise InputError("this head reads the outputs of EVL's network; pass its weights with --checkpoint")
            fields = [name for name in self.arrays if name in EXTRA_FIELDS]
            same = {name: stored[name] for name in ("precision", "backbone") if stored.get(name)}
            self.network = EvlSettings.model_validate({"checkpoint": checkpoint, "fields": fields, **same})
            if changes := record.network_changes(check_checkpoint(self.network)):
                raise InputError(f"{checkpoint} is not the network that the head trained on: {changes[0]}")

    def known(self, start: Start) -> Sample:
        """The points, the trajectory, the reference pose and the candidates' camera."""
        if "world_from_voxel" in self.arrays:
            snippet_camera(start.snippet)  # Refused here, it fails alone.
        return observe(start.snippet, self.labels, start.cloud, start.views_so_far)

    def volumes(self, snippets: Sequence[Snippet]) -> list[Sample]:
        """Those that the head reads. The network needs snippets that were read with their images."""
        if self.network:
            return evl_samples(snippets, self.network, device=self.device)
        wanted = "world_from_voxel" in self.arrays
        return [snippet_evidence(snippet, self.side).arrays() if wanted else {} for snippet in snippets]
