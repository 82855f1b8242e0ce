"""Versioned, checksummed JSON, typed with pydantic."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location

M = TypeVar("M", bound=BaseModel)

Described = Mapping[str, Any]
"""Settings as a document notes them: plain JSON, to be compared and digested."""


@dataclass(frozen=True)
class Format(Generic[M]):
    """One kind of document. The default of its `version` field is the newest; every earlier one is read too.

    The checksum is of the values, so that other line ends or indents do no harm. It covers what `covered` gives.
    `optional_checksum` is for the kinds that the first release wrote without one.
    """

    kind: type[M]
    file: str
    remedy: str
    optional_checksum: bool = False
    covered: Callable[[dict[str, Any]], object] = dict

    def encode(self, document: M, indent: int | None = 1) -> str:
        values = document.model_dump(mode="json")
        return json.dumps(values | {"checksum": files.digest_json(self.covered(values))}, indent=indent)

    def decode(self, text: str, url: str) -> M:
        newest = self.kind.model_fields["version"].default
        try:
            values = json.loads(text)
            version, checksum = values["version"], values.pop("checksum", None)
            if not 1 <= version <= newest:
                advice = "too new; upgrade pipeline" if version > newest else f"too old; {self.remedy}"
                raise DataError(f"{url} has format version {version}, not {newest}, which is {advice}")
            is_intact = checksum == files.digest_json(self.covered(values)) or (self.optional_checksum and not checksum)
            document = self.kind.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise self._damaged(url, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self._damaged(url, str(error)) from None
        if not is_intact:
            raise self._damaged(url, "it fails its checksum")
        return document

    def _damaged(self, url: str, cause: str) -> DataError:
        return DataError(f"{url} is damaged, or belongs to something else ({cause}); {self.remedy}")

    def url(self, folder: Location) -> str:
        return files.join(files.absolute(folder), self.file)

    def is_in(self, folder: Location) -> bool:
        return files.exists(self.url(folder))

    def read(self, folder: Location) -> M:
        return self.decode(files.read_text(self.url(folder)), self.url(folder))

    def write(self, folder: Location, document: M, *, replace: bool = True) -> None:
        files.write_bytes(self.url(folder), self.encode(document).encode(), replace=replace)

    def named(self, file: str) -> Self:
        """For a kind of which a folder holds many."""
        return replace(self, file=file)


def differences(stored: Any, wanted: Any, name: str = "") -> list[str]:
    """Each setting that differs between two JSON values, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return [
            line
            for key in {**stored, **wanted}
            for line in differences(stored.get(key), wanted.get(key), f"{name}.{key}" if name else key)
        ]
    return [] if stored == wanted else [f"{name} was {json.dumps(stored)} and is now {json.dumps(wanted)}"]
