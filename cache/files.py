"""Files named by local paths or fsspec URLs. Every failure is a DataError that names the file."""

import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import xxhash

from pipeline.cache.errors import DataError

T = TypeVar("T")
Location = str | os.PathLike[str]

PARTIAL = ".partial"
"""The suffix of a local file that is still being written, or whose writer was killed."""


class WriteError(DataError):
    """Storage that takes no more: full, read-only or out of reach. It ends a run, as every later unit would fail."""


def is_remote(url: str) -> bool:
    return "://" in url


def absolute(url: Location) -> str:
    """The name under which other processes and later runs find the same file."""
    text = os.fspath(url).removeprefix("file://")
    if "\0" in text:
        raise DataError(f"{text!r} is not a path")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def parent(url: str) -> str:
    return url.rstrip("/").rpartition("/")[0] if is_remote(url) else str(Path(url).parent)


def base_name(url: str) -> str:
    return Path(url).name


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system and the path in it. Listings are never cached, since other processes write too."""
    import fsspec

    with _naming(url):
        return fsspec.core.url_to_fs(url, use_listings_cache=False)


@contextmanager
def _naming(url: str, verb: str = "read", kind: type[DataError] = DataError) -> Iterator[None]:
    # Remote back ends raise their own exception types, which share no base.
    expected = Exception if is_remote(url) else OSError
    try:
        yield
    except DataError:
        raise
    except expected as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            cause = "no such file or folder"
        elif isinstance(error, FileExistsError) and error.filename:  # raised by making the folders above it
            cause = f"{error.filename} is a file, not a folder"
        raise kind(f"cannot {verb} {url}: {cause}") from error


def _call(url: str, method: str, *args: Any, **options: Any) -> Any:
    fs, path = filesystem(url)
    return getattr(fs, method)(path, *args, **options)


def exists(url: str) -> bool:
    with _naming(url):
        return _call(url, "exists") if is_remote(url) else Path(url).exists()


def is_folder(url: str) -> bool:
    with _naming(url):
        return _call(url, "isdir") if is_remote(url) else Path(url).is_dir()


def list_folder(url: str) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    with _naming(url), suppress(FileNotFoundError):
        if not is_remote(url):
            return sorted(os.listdir(url))  # noqa: PTH208
        fs, path = filesystem(url)
        return sorted({base_name(entry) for entry in fs.ls(path, detail=False) if entry.rstrip("/") != path})
    return []


def modified_below(url: str) -> dict[str, float]:
    """Every file under a folder, by its path from there, with the time of its last change in seconds since 1970."""
    with _naming(url):
        found = {}
        if is_remote(url):
            fs, path = filesystem(url)
            for name, info in fs.find(path, detail=True).items():
                if info["type"] == "file" and not name.endswith("/"):  # Some servers list empty folders.
                    when = info.get("LastModified") or fs.modified(name)
                    found[name.removeprefix(path).lstrip("/")] = when.timestamp()
            return found
        for folder, _, names in os.walk(url):
            for file in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    found[file.relative_to(url).as_posix()] = file.stat().st_mtime
        return found


def open_file(url: str) -> IO[bytes]:
    """A seekable binary file for reading."""
    with _naming(url):
        return _call(url, "open", "rb") if is_remote(url) else open(url, "rb")  # noqa: PTH123


def read_bytes(url: str, start: int = 0, stop: int | None = None) -> bytes:
    """A negative `start` counts from the end."""
    with _naming(url):
        if is_remote(url):
            return _call(url, "cat_file", start=start or None, end=stop)
        with open(url, "rb") as file:  # noqa: PTH123
            file.seek(start if start >= 0 else max(file.seek(0, os.SEEK_END) + start, 0))
            return file.read(-1 if stop is None else stop - start)


def read_each(urls: Sequence[str]) -> Iterator[bytes | None]:
    """Many small files of one file system, remote ones concurrently. A file that does not exist gives None."""
    return each(read_if_there, urls)


def each(visit: Callable[[str], T], urls: Sequence[str], batch: int = 256) -> Iterator[T]:
    """`map` over files of one file system, remote ones concurrently."""
    from concurrent.futures import ThreadPoolExecutor

    if len(urls) < 2 or not is_remote(urls[0]):
        yield from map(visit, urls)
        return
    with ThreadPoolExecutor(32) as pool:
        for first in range(0, len(urls), batch):
            yield from pool.map(visit, urls[first : first + batch])


def read_if_there(url: str, start: int = 0, stop: int | None = None) -> bytes | None:
    try:
        return read_bytes(url, start, stop)
    except DataError as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return None
        raise


def read_text(url: str) -> str:
    """Text in UTF-8, or in any encoding that Windows marks at the start of the file."""
    return as_text(read_bytes(url), url)


def as_text(data: bytes, url: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DataError(f"{url} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


@contextmanager
def writing(url: str, *, replace: bool = True) -> Iterator[IO[bytes]]:
    """A binary file that appears whole when the block ends, or not at all. Missing folders are made.

    With `replace=False` a file that is already there stays as it is, even if it appeared a moment ago.
    """
    with _naming(url, "write", WriteError):
        if is_remote(url):
            with _uploading(url, replace) as file:
                yield file
            return
        target = Path(url)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                yield file
                if replace and target.exists():  # Or a power cut could take the old contents along with the new.
                    file.flush()
                    os.fsync(file.fileno())
            if replace or not _link(partial, target):
                partial.replace(target)
        except FileNotFoundError:
            if partial.exists() or not target.exists():  # Otherwise a run that wrote the same file has tidied up.
                raise
        finally:
            partial.unlink(missing_ok=True)


def _link(source: Path, target: Path) -> bool:
    """Whether `target` exists now. Some file systems have no hard links."""
    with suppress(OSError):
        os.link(source, target)
    return target.exists()


@contextmanager
def _uploading(url: str, replace: bool) -> Iterator[IO[bytes]]:
    """Object stores show an upload only once it is complete; other remote file systems get a rename."""
    import tempfile

    fs, path = filesystem(url)
    with tempfile.NamedTemporaryFile() as file:
        yield file
        file.flush()
        if fs.async_impl and not replace:
            with suppress(OSError):  # Servers refuse in their own words, and some cannot check at all.
                fs.put_file(file.name, path, mode="create")
        if not replace and fs.exists(path):
            return
        if fs.async_impl:
            fs.put_file(file.name, path)
        else:
            folder = path.rpartition("/")[0]
            fs.makedirs(folder, exist_ok=True)
            fs.put_file(file.name, partial := f"{folder}/.{secrets.token_hex(8)}{PARTIAL}")
            fs.mv(partial, path)


def write_bytes(url: str, data: bytes, *, replace: bool = True) -> None:
    with writing(url, replace=replace) as file:
        file.write(data)


def flush_below(folder: str) -> None:
    """Have the device hold every file under a folder. A finished upload is held already."""
    if not is_remote(folder):
        for path in modified_below(folder):
            with (
                _naming(folder, "write", WriteError),
                suppress(FileNotFoundError),
                Path(folder, path).open("rb+") as file,
            ):
                os.fsync(file.fileno())


def remove(url: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    with _naming(url, "delete", WriteError), suppress(FileNotFoundError):
        if is_remote(url):
            _call(url, "rm", recursive=True)
        elif Path(url).is_dir():
            shutil.rmtree(url, ignore_errors=True)  # Another process may be deleting it too.
        else:
            Path(url).unlink()


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):  # Object stores keep no empty folders.
        with suppress(OSError):
            Path(folder).rmdir()


def remove_partial(folder: str, older_than: float = 0.0) -> None:
    """Delete the unfinished files below a folder: those of a given age in seconds, or all once the folder is whole."""
    for path, changed in modified_below(folder).items():
        ours = re.fullmatch(rf"\.[0-9a-f]{{16}}\{PARTIAL}", base_name(path))
        if ours and (not older_than or changed < time.time() - older_than):
            remove(join(folder, path))


def stat(url: str) -> tuple[int, str]:
    """A file's size, and a stamp that changes whenever its contents may have. Nothing is read."""
    with _naming(url):
        if not is_remote(url):
            status = os.stat(url)  # noqa: PTH116
            return status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}"
        info = _call(url, "info")
        return info["size"], str(info.get("ETag") or digest_json(info))


def digest_bytes(data: bytes) -> str:
    """XXH3 of 128 bits, in hex. It guards against accidents, at the speed of memory; it is no signature."""
    return xxhash.xxh3_128_hexdigest(data)


def digest_json(value: object) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True, default=str).encode())


def digest_file(url: str) -> str:
    """`digest_bytes` of a file's contents, in constant memory."""
    state, block = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
    with _naming(url), open_file(url) as file:
        while count := file.readinto(block):  # type: ignore[attr-defined]
            state.update(block[:count])
    return state.hexdigest()
