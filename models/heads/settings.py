"""The base of each head's options. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pipeline.models.settings import Settings

Shapes = Mapping[str, tuple[int, ...]]
TARGET_ARRAYS = ("world_from_target", "target_size")


class HeadSettings(Settings):
    """The base of each head's options: the [head] table."""

    name: ClassVar[str]
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values of the [train] table that suit this head; the user's own win."""
    trains_in_parts: ClassVar[bool] = False
    """On a CPU. For a head with the default `collate`, whose forward pass draws nothing and uses every weight."""
    optional_arrays: ClassVar[tuple[str, ...]] = ()
    """Those that `prepare` also reads, if a sample has all of them."""

    def arrays(self) -> tuple[str, ...]:
        """The cached arrays that `prepare` reads, beside `world_from_camera`, `world_from_reference` and `camera`."""
        raise NotImplementedError

    def adapted(self, shapes: Shapes) -> Self:
        """These settings with whatever depends on the cache filled in, given the array shapes of one sample."""
        return self

    @property
    def useful_threads(self) -> int | None:
        """1 for a network of small operations, None for all cores.

        torch's threads wait for each other after every operation, which costs small ones dearly on a busy machine.
        """
        return None

    def summary(self) -> str:
        """What the head reads, for the user."""
        return ", ".join(self.arrays())
