"""A furnished flat of rectangular rooms, along the world's axes."""

from numpy.random import Generator

from pipeline.models.simulator import materials
from pipeline.models.simulator.interiors.assembly import assemble
from pipeline.models.simulator.interiors.furnishing import Room, furnish
from pipeline.models.simulator.interiors.layouts import random_layout
from pipeline.models.simulator.interiors.shells import lining, room_shell
from pipeline.models.simulator.scenes import Scene


def random_flat(rng: Generator, edge: float) -> Scene:
    """A flat whose triangles have sides of about `edge` metres, or less on small parts."""
    layout = random_layout(rng)
    trim = materials.lacquer(rng)
    shell, pieces = [(lining(doorway, layout.wall), trim) for doorway in layout.openings], []
    for number in range(len(layout.rooms)):
        shell += room_shell(rng, layout, number, trim)
        furnish(room := Room(rng, layout, number))
        pieces += room.pieces
    return assemble(shell, pieces, edge)
