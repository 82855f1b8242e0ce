"""A binner in the folder of a cache, an export or a run."""

from pipeline.cache import files
from pipeline.cache.documents import Format
from pipeline.cache.files import Location
from pipeline.cache.store.reader import Cache
from pipeline.models.learning.axis import LabelAxis
from pipeline.models.learning.binner import Binner
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.models.learning.splits import SplitRule, SplitSettings
from pipeline.stages.binner.provenance import rule_for

BINNER = Format(Binner, "binner.json", "run `pipeline fit-binner` again")


def stored_split(cache: Cache, asked: SplitSettings | None = None) -> SplitRule:
    """That of the cache's binner, unless it has none or another is asked for."""
    return rule_for(cache, asked, BINNER.read(cache.url).provenance.split if BINNER.is_in(cache.url) else None)


def stored_metric(cache: Cache) -> Metric:
    return BINNER.read(cache.url).settings.metric if BINNER.is_in(cache.url) else "rri"


def plot_binner(binner: Binner, folder: Location) -> str:
    """Draw the labels' histogram with the edges, and return where."""
    from matplotlib.figure import Figure

    figure, url = Figure((8, 4)), files.join(files.absolute(folder), "binner.png")
    axes = figure.subplots()
    axis = LabelAxis.around(binner.edges)
    axes.stairs(binner.histogram_counts, axis.places(binner.histogram_edges), fill=True)
    axes.set_xticks(*axis.ticks(binner.histogram_edges))
    axes.vlines(axis.places(binner.edges), 0, 1, transform=axes.get_xaxis_transform(), color="black", linewidth=0.6)
    title = GAINS[binner.settings.metric].title
    axes.set(xlabel=f"{title}, normalised by stage" if binner.stages else title, ylabel="training labels", yscale="log")
    axes.set_title(f"The edges of {binner.num_classes} classes")
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=120)
    return url
