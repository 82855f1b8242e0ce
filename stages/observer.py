"""From new snippets to a trained head's inputs, by the very code and settings that filled its cache."""

from collections.abc import Sequence

from cache.records import Sample, Snippet
from models.errors import InputError
from models.evl.grid import DESKTOP_SIDE
from stages.cache_evl import check_checkpoint, evl_samples
from stages.cache_evl_inputs import snippet_evidence
from stages.cache_evl_settings import EXTRA_FIELDS, EvlSettings
from stages.checkpoints import RunRecord
from stages.label_inputs import History, observe
from stages.label_settings import LabelSettings


class Observer:
    """If the head trained with history, each snippet adds to the earlier ones of its scene: give them in order.

    `checkpoint` holds EVL's weights, for a head that reads the network's outputs.
    """

    def __init__(self, record: RunRecord, checkpoint: str | None = None, device: str = "cpu") -> None:
        self.labels, self.device = LabelSettings.model_validate(record.binner.provenance.labels), device
        self.arrays, stored = record.settings_of_head().arrays(), record.evl or {}
        self.side, self.network = stored.get("grid_side", DESKTOP_SIDE), None
        if record.needs_network:
            if checkpoint is None:
                raise InputError("this head reads the outputs of EVL's network; pass its weights with --checkpoint")
            fields = [name for name in self.arrays if name in EXTRA_FIELDS]
            same = {name: stored[name] for name in ("precision", "backbone") if stored.get(name)}
            self.network = EvlSettings.model_validate({"checkpoint": checkpoint, "fields": fields, **same})
            if changes := record.network_changes(check_checkpoint(self.network)):
                raise InputError(f"{checkpoint} is not the network that the head trained on: {changes[0]}")
        self._scene, self._history = "", History()

    def known(self, snippet: Snippet) -> Sample:
        """The points, the trajectory, the reference pose and the candidates' camera."""
        if not self.labels.history:
            return observe(snippet, self.labels)
        if snippet.scene != self._scene:
            self._scene, self._history = snippet.scene, History()
        return observe(snippet, self.labels, self._history.add(snippet), self._history.snippets)

    def volumes(self, snippets: Sequence[Snippet]) -> list[Sample]:
        """Those that the head reads. The network needs snippets that were read with their images."""
        if self.network:
            return evl_samples(snippets, self.network, device=self.device)
        wanted = "world_from_voxel" in self.arrays
        return [snippet_evidence(snippet, self.side).arrays() if wanted else {} for snippet in snippets]
