"""The meshes that --mesh gives, each once, under names that no other building in the output folder has."""

from collections import Counter
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from pipeline.cache import files
from pipeline.cache.documents import Format, differences
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.names import building_of_mesh, is_scan_variant, names_for_mesh, place_of_mesh, scan_of_mesh
from pipeline.cache.sources.buildings import find_meshes
from pipeline.cache.store.unit import InputFile
from pipeline.stages.synth.settings import SynthSettings
from pipeline.stages.units.task import identify


class Reading(BaseModel):
    """The settings that say how a mesh is read. They may differ between a folder's buildings."""

    model_config = ConfigDict(frozen=True)

    mesh_up: str
    mesh_scale: float
    keep_stray: bool


class Building(BaseModel):
    """One mesh. Several that show one place share a `name`."""

    model_config = ConfigDict(frozen=True)

    version: int = 1
    name: str
    file: InputFile
    reading: Reading

    @property
    def id(self) -> str:
        """Ten digits, with which its scenes' ids begin."""
        digest = files.digest_json([self.file.digest, self.reading.mesh_up, self.reading.mesh_scale])
        return f"{int(digest, 16) % 10**10:010d}"


class Found(NamedTuple):
    """The `buildings` to walk, `notes` on the meshes left out or renamed, and the `problems` of those that failed."""

    buildings: list[Building]
    notes: list[str]
    problems: list[str]


_FOLDER = "synth-buildings"
_RECORD = Format(Building, "", "the buildings' names are unknown, so use another --out")


def find_buildings(out: str, settings: SynthSettings) -> Found:
    """Meshes that `out` has walks of keep their names, and are not read unless their files have been touched."""
    found = Found([], [], [])
    if not settings.mesh:
        return found
    reading, stored = Reading(**settings.model_dump()), _stored(out)
    by_digest = {building.file.digest: building for building in stored}
    meshes = _distinct_meshes(_mesh_urls(settings.mesh, found), stored, found)
    names = _names([mesh for mesh in meshes if mesh.digest not in by_digest], stored)
    for mesh in meshes:
        if not (known := by_digest.get(mesh.digest)):
            name = names[mesh]
            found.buildings.append(Building(name=name, file=mesh, reading=reading))
            if name != (usual := building_of_mesh(mesh.url)):
                found.notes.append(f"Another mesh is called {usual} too, so {mesh.url} is the building {name}.")
        elif changes := differences(known.reading.model_dump(), reading.model_dump()):
            found.problems.append(f"{mesh.url}: {out} has it read otherwise ({'; '.join(changes)}); use another --out")
        else:
            found.buildings.append(known.model_copy(update={"file": mesh}))
            if mesh.url != known.file.url and building_of_mesh(mesh.url) != known.name:
                found.notes.append(f"{mesh.url} is a copy of {known.file.url}, and so the building {known.name}.")
    return found


def note_building(out: str, building: Building) -> None:
    folder, record = files.join(out, _FOLDER), _RECORD.named(f"{building.id}.json")
    if not record.is_in(folder):
        record.write(folder, building, replace=False)


def _stored(out: str) -> list[Building]:
    folder = files.join(out, _FOLDER)
    names = (name for name in files.list_folder(folder) if name.endswith(".json") and not name.startswith("."))
    return [_RECORD.named(name).read(folder) for name in names]


def _mesh_urls(patterns: tuple[str, ...], found: Found) -> list[str]:
    """Sorted, but with the lesser files of ScanNet's scans last."""
    urls: set[str] = set()
    for pattern in patterns:
        try:
            urls.update(find_meshes(files.absolute(pattern)))
        except DataError as error:
            found.problems.append(str(error))
    return sorted(urls, key=lambda url: (is_scan_variant(url), url))


def _distinct_meshes(urls: list[str], stored: list[Building], found: Found) -> list[InputFile]:
    """Without copies, and with one file of each ScanNet scan: the one that has walks already, if any has."""
    known = {building.file.url: building.file for building in stored}
    walked_scans = {scan_of_mesh(url): mesh for url, mesh in known.items()}
    meshes: dict[str, InputFile] = {}
    scans: set[str] = set()
    for url in sorted(urls, key=lambda url: url not in known):
        if (scan := scan_of_mesh(url)) in scans:
            continue
        try:
            mesh = identify(url, known.get(url))
        except DataError as error:
            found.problems.append(str(error))
            continue
        if url in known and mesh.digest != known[url].digest:
            found.problems.append(f"{url} has changed since it was walked; give it another name, or use another --out")
        elif scan and (walked := walked_scans.get(scan, mesh)).digest != mesh.digest:
            found.notes.append(f"{url} is left out, since the same scan was walked as {walked.url}.")
        elif (first := meshes.setdefault(mesh.digest, mesh)) is not mesh:
            found.notes.append(f"{url} is left out, since it is a copy of {first.url}.")
        elif scan:
            scans.add(scan)
    return list(meshes.values())


def _names(meshes: list[InputFile], stored: list[Building]) -> dict[InputFile, str]:
    """Places that want the same name all go on to their next, and in the end to one with a digest in it."""
    names = {place_of_mesh(known.file.url): known.name for known in stored}
    firsts = {place_of_mesh(mesh.url): mesh for mesh in reversed(meshes)}
    names |= {place: building_of_mesh(mesh.url) for place, mesh in firsts.items() if scan_of_mesh(mesh.url)}
    for choices in zip(*(names_for_mesh(mesh.url) for mesh in firsts.values()), strict=True):
        wishes = {place: name for place, name in zip(firsts, choices, strict=True) if place not in names}
        claims = Counter([*wishes.values(), *names.values()])
        names |= {place: name for place, name in wishes.items() if claims[name] == 1}
    names = {place: f"{building_of_mesh(mesh.url)}_{mesh.digest[:8]}" for place, mesh in firsts.items()} | names
    return {mesh: names[place_of_mesh(mesh.url)] for mesh in meshes}
