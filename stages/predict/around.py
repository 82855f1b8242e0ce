"""Ranking views all round the end of a capture."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.sources.captures.told import Reading
from pipeline.cache.sources.nerfstudio import Views
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.observe.captures.assembly import upright
from pipeline.stages.observe.captures.capture import Capture
from pipeline.stages.observe.reading import naming, open_capture
from pipeline.stages.predict.observer import Observer
from pipeline.stages.predict.ranking import Ranking, predict_views, require_near
from pipeline.stages.predict.scorer import Scorer

_VIEWS = 120


def rank_captures(
    urls: Sequence[str],
    reading: Reading,
    scorer: Scorer,
    observer: Observer,
    views: Views | None = None,
    feedback: Feedback = SILENT,
) -> Iterator[Ranking | DataError]:
    """Each capture's ranking, or why it has none."""
    with feedback.progress("predict", len(urls)) as advance:
        for url in urls:
            try:
                capture = open_capture(url, reading)
                for note in capture.notes:
                    feedback.say(note)
                with naming(url):
                    ranking = rank_capture(capture, scorer, observer, views)
                yield ranking
            except DataError as error:
                yield error
            advance()


def rank_capture(capture: Capture, scorer: Scorer, observer: Observer, views: Views | None = None) -> Ranking:
    """Of `views` in the capture's own world, or else of views that are drawn."""
    state = observer.capture_state(capture)
    if views:
        poses, cameras = upright(capture.from_own_world(views.world_from_camera), views.cameras, [])
        require_near(poses, state.points)
    else:
        trained, held = state.settings.candidates, state.snippet.world_from_camera[:, 2, 3]
        law = trained.all_round(math.ceil(_VIEWS / trained.total))
        candidates = state.propose(state.known_space(), state.box, law, np.quantile(held, [0.1, 0.9]))
        candidates.require_any()
        poses = candidates.world_from_camera
        cameras = [state.sample["camera"]] * len(poses)
        views = Views(capture.to_own_world(poses), [capture.camera.to_array()] * len(poses))
    prediction = predict_views(scorer, observer.samples([state])[0], Views(poses, cameras))
    return Ranking(capture.scene, views, prediction, state, poses)
