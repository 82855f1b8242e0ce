"""What a format must offer for its files to stand behind --shards."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import MESH_PARSERS
from pipeline.cache.records import Moment, Snippet


class Input(ABC):
    """A format of what units are made of: shards, or captures."""

    def parts(self, shard: str) -> list[str]:
        """The files whose contents shape it."""
        return [shard]

    @abstractmethod
    def find_mesh(self, scene: str, shard: str, meshes_dir: str | None) -> str: ...


class Source(Input):
    """Turns one format's shards into snippets, converting to our conventions. A shard is the input of one unit.

    Only `suffixes` and `snippets` are needed where a shard is one file. Snippets are checked after they leave here.
    """

    suffixes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def snippets(self, shard: str, *, images: bool, boxes: bool) -> Iterator[Snippet]:
        """In the order of time. Raise `DataError`, or `ValueError` to have the shard's name added."""

    def shard_of(self, url: str) -> str | None:
        """The shard that a file is, or is part of; None if it is not of this format."""
        return url if url.lower().endswith(self.suffixes) else None

    def moments(self, shard: str) -> Iterator[tuple[str, Moment]]:
        """Each snippet's scene and place in time."""
        return ((snippet.scene, snippet.moment) for snippet in self.snippets(shard, images=False, boxes=False))

    def buildings(self, shard: str) -> Iterator[tuple[str, str]]:
        """Each snippet's scene, and its building if it names one."""
        return ((snippet.scene, snippet.building) for snippet in self.snippets(shard, images=False, boxes=False))

    def find_mesh(self, scene: str, shard: str, meshes_dir: str | None) -> str:
        """`scene_ply_<scene>.ply` (or another kind of mesh) in `meshes_dir`, or else beside the shard or its folder."""
        beside = files.parent(files.absolute(shard))
        folders = [str(meshes_dir)] if meshes_dir else [beside, files.parent(beside)]
        for folder in (folder for folder in folders if not folder.endswith(":/")):  # Nothing lies above a bucket.
            for suffix in MESH_PARSERS:
                if files.exists(url := files.join(folder, mesh_name(scene, suffix))):
                    return url
        hint = "" if meshes_dir else "; name the meshes' folder with --meshes"
        raise DataError(f"{files.join(folders[0], mesh_name(scene))}: the mesh of scene {scene} is missing{hint}")


def mesh_name(scene: str, suffix: str = ".ply") -> str:
    return f"scene_ply_{scene}{suffix}"
