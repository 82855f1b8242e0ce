"""Where a command writes: claiming a folder, refusing another's files, and replacing old results by new ones."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Self

from pipeline.cache import files
from pipeline.cache.documents import Format, M
from pipeline.cache.errors import DataError

STORE_ROOT, EXPORT_MANIFEST = "zarr.json", "export.json"


def is_export(folder: str) -> bool:
    return files.exists(files.join(folder, EXPORT_MANIFEST))


@dataclass(frozen=True)
class OutputFolder(Generic[M]):
    """A folder is a `command`'s own if it holds the command's `record`, which then vouches for the files `beside` it.

    Other files stay as they are, but a command that must be `alone` takes no folder that has any.
    """

    url: str
    command: str
    record: Format[M]
    beside: tuple[str, ...] = ()
    alone: bool = False

    def claim(self, overwrite: bool = False) -> M | None:
        """The stored record, if there is one. With `overwrite`, one that cannot be read counts as none."""
        if not files.is_remote(self.url) and Path(self.url).is_file():
            raise DataError(f"{self.url} is a file, not a folder")
        if self.record.is_in(self.url):
            try:
                return self.record.read(self.url)
            except DataError:
                if overwrite:
                    return None
                raise
        for name in files.list_folder(self.url):
            is_in_the_way = not overwrite if name in self.beside else self.alone and not name.startswith(".")
            if is_in_the_way:
                raise _not_ours(files.join(self.url, name), self.command)
        return None

    def claim_with(self, record: M, overwrite: bool = False) -> M:
        """Store `record` unless the folder has one, and return what it has. Of two that race, one wins."""
        if self.claim(overwrite) is None:
            self.record.write(self.url, record, replace=overwrite)
        return self.record.read(self.url)

    def require_same(self, changes: Sequence[str], what: str, *, overwrite: bool | None = None) -> None:
        """Refuse results of other settings. `overwrite` is None for a command that has no such option."""
        if changes and not overwrite:
            other_way = "" if overwrite is None else ", or replace it with --overwrite"
            raise DataError(f"{self.url} holds another {what} ({'; '.join(changes)}); choose another --out{other_way}")

    @property
    def successor(self) -> Self:
        """Where results that are to replace these can grow."""
        return replace(self, url=files.join(self.url, ".successor"))

    def succeed(self) -> None:
        """Move a local successor's results in. It stays whole until all is copied, so a kill loses nothing."""
        successor, spent = Path(self.successor.url), self.successor.url + files.PARTIAL
        for name in (*self.beside, self.record.file):
            if (successor / name).is_dir():
                files.remove(files.join(self.url, name))
                shutil.copytree(successor / name, Path(self.url, name))
            else:
                files.write_bytes(files.join(self.url, name), (successor / name).read_bytes())
        files.remove(spent)
        files.remove(str(successor.rename(spent)))


def claim_file(url: str, command: str) -> str:
    """For a command that writes one file. Returns the mark to put in its first bytes, by which it is known again."""
    mark = f"made by pipeline {command}"
    if files.exists(url) and mark.encode() not in files.read_bytes(url, 0, 200):
        raise _not_ours(url, command)
    return mark


def _not_ours(url: str, command: str) -> DataError:
    return DataError(f"{url} is not from `pipeline {command}`, so it stays; choose another --out")
