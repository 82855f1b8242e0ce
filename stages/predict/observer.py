"""From new snippets to a trained head's inputs, by the very code and settings that filled its cache."""

from collections.abc import Sequence

from pipeline.cache.records import Sample
from pipeline.models.errors import InputError
from pipeline.stages.observe.captures.capture import Capture
from pipeline.stages.observe.evidence import snippet_camera
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.predict.whole import whole
from pipeline.stages.runs.checkpoints import RunRecord
from pipeline.stages.volumes.settings import EXTRA_FIELDS, EvlSettings
from pipeline.stages.volumes.shard import check_checkpoint, evl_samples


class Observer:
    """Makes a head's inputs of snippets.

    `checkpoint` holds EVL's weights, for a head that reads the network's outputs.
    """

    def __init__(self, record: RunRecord, checkpoint: str | None = None, device: str = "cpu") -> None:
        self.labels, self.device = LabelSettings.from_described(record.binner.provenance.labels), device
        arrays, stored = record.settings_of_head().arrays(), record.evl or {}
        self._reads_volumes, self.reads_target = record.reads_volumes, record.reads_target
        self.side, self.network = record.grid_side, None
        if record.needs_network:
            if checkpoint is None:
                raise InputError("this head reads the outputs of EVL's network; pass its weights with --checkpoint")
            fields = [name for name in arrays if name in EXTRA_FIELDS]
            same = {name: stored[name] for name in ("precision", "backbone") if stored.get(name)}
            self.network = EvlSettings.model_validate({"checkpoint": checkpoint, "fields": fields, **same})
            if changes := record.network_changes(check_checkpoint(self.network)):
                raise InputError(f"{checkpoint} is not the network that the head trained on: {changes[0]}")

    def state(self, start: Start) -> State:
        if self._reads_volumes:
            snippet_camera(start.snippet)  # Refused here, it fails alone.
        state = State(start, self.labels)
        if self.reads_target:
            _ = state.target
        return state

    def capture_state(self, capture: Capture) -> State:
        if self.network:
            raise InputError("this head reads the outputs of EVL's network, which takes only the images of ATEK shards")
        return State(whole(capture, self.labels.history), self.labels)

    def samples(self, states: Sequence[State]) -> list[Sample]:
        """With the volumes that the head reads. The network needs snippets that were read with their images."""
        if self.network:
            volumes = evl_samples([state.snippet for state in states], self.network, device=self.device)
        else:
            volumes = [state.volumes(False, self.side) if self._reads_volumes else {} for state in states]
        samples = (state.inputs() if self.reads_target else state.sample for state in states)
        return [sample | own for sample, own in zip(samples, volumes, strict=True)]
