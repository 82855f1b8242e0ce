"""Random access to a tar's members, and writing them.

`tarfile` takes a damaged header, or a cut between members, for the end of the archive. It also lists a shard's
thousands of members four times as slowly, which would add over a tenth to `cache-evl --evidence-only`, and its
writing of their headers would add as much to `synth`.
"""

import gzip
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

BLOCK = 512
MAX_MEMBER_BYTES = 2**30
MAX_MEMBERS = 2_000_000
MAX_UNPACKED_BYTES = 2**35
_MAX_HEADER_BYTES = 2**20
_MAX_PADDING_BYTES = 2**21
_END = bytes(BLOCK)
_NAME_BYTES = 100
_OF_A_FILE = tarfile.TarInfo().tobuf()
_OF_AN_EXTENSION = tarfile.TarInfo("x" * (_NAME_BYTES + 1)).tobuf()[:BLOCK]

Span = tuple[int, int]
"""A member's offset and size."""


class FormatError(ValueError):
    """Bytes that are not what their format promises. The caller adds the file's name."""


@contextmanager
def seekable_tar(stream: IO[bytes], local: bool) -> Iterator[IO[bytes]]:
    """The tar itself if it is a plain local file, or else a temporary copy, downloaded and unzipped."""
    zipped = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if local and not zipped:
        yield stream
        return
    with ExitStack() as stack:
        source: Any = stack.enter_context(gzip.GzipFile(fileobj=stream)) if zipped else stream
        copy = stack.enter_context(tempfile.TemporaryFile())
        try:
            while chunk := source.read(2**24):
                copy.write(chunk)
                if copy.tell() == len(chunk):  # Refuse a gzip of something else before unpacking it all.
                    _check_header(chunk[:BLOCK], 0)
                if copy.tell() > MAX_UNPACKED_BYTES:
                    raise FormatError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        except EOFError:
            raise FormatError("it is truncated: the gzip stream ends early") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"its gzip stream is damaged ({error})") from None
        yield copy


def list_members(tar: IO[bytes]) -> list[tuple[str, Span]]:
    """Each file's name and span, after checking every header and that the archive is whole."""
    length = tar.seek(0, 2)
    members: list[tuple[str, Span]] = []
    by_name: dict[bytes, Span] = {}
    position = 0
    extended: dict[bytes, bytes] = {}
    while True:
        tar.seek(position)
        header = tar.read(BLOCK)
        if header == _END and not extended:
            rest = tar.read(_MAX_PADDING_BYTES)
            if len(rest) == _MAX_PADDING_BYTES or rest.count(0) != len(rest):
                raise FormatError(f"it goes on after an end marker at byte {position:,}: damaged, or tars joined")
            return members
        _check_header(header, position)
        size, kind, start = _number(extended.get(b"size"), header[124:136]), header[156:157], position + BLOCK
        position = start + (size + BLOCK - 1) // BLOCK * BLOCK
        if kind in b"xgLK":
            if size > _MAX_HEADER_BYTES or position > length:
                raise FormatError(f"it is truncated or damaged in the header at byte {start - BLOCK:,}")
            extended |= _extension(kind, tar.read(size))
            continue
        name = extended.get(b"path") or _short_name(header)
        if size > MAX_MEMBER_BYTES:
            raise FormatError(f"{_text(name)} has {size:,} bytes; the limit for a member is {MAX_MEMBER_BYTES:,}")
        if position > length:
            raise FormatError(f"it is truncated: it ends inside {_text(name)}")
        span = (start, size) if kind in b"0\x007" else None
        if kind == b"1":
            span = by_name.get(extended.get(b"linkpath") or header[157:257].partition(b"\0")[0])
        if span:
            by_name[name] = span
            members.append((_text(name), span))
            if len(members) > MAX_MEMBERS:
                raise FormatError(f"it has more members than the limit of {MAX_MEMBERS:,}")
        extended = {}


def read_member(tar: IO[bytes], span: Span) -> bytes:
    tar.seek(span[0])
    return tar.read(span[1])


def write_members(stream: IO[bytes], members: Iterable[tuple[str, bytes]]) -> None:
    """The bytes that `tarfile` would write."""
    written = 0
    for name, content in members:
        if len(name) > _NAME_BYTES or not name.isascii():
            record = f" path={name}\n".encode()
            length = len(record) + len(str(len(record) + len(str(len(record)))))  # It counts its own digits.
            written += _write_entry(stream, _OF_AN_EXTENSION, b"././@PaxHeader", b"%d%b" % (length, record))
        written += _write_entry(stream, _OF_A_FILE, name.encode("ascii", "replace"), content)
    stream.write(bytes(2 * BLOCK + -(written + 2 * BLOCK) % tarfile.RECORDSIZE))


def _write_entry(stream: IO[bytes], model: bytes, name: bytes, content: bytes) -> int:
    before, after = (
        b"%b%b%011o\0%b" % (name[:100].ljust(100, b"\0"), model[100:124], len(content), model[136:148]),
        model[156:],
    )
    stream.write(b"%b%06o\0 %b%b%b" % (before, _checksum(before, after), after, content, bytes(-len(content) % BLOCK)))
    return BLOCK + len(content) + -len(content) % BLOCK


def _checksum(before: bytes, after: bytes) -> int:
    """Adler-32's low half is the sum of the bytes, modulo 65521. The checksum's own field counts as eight spaces."""
    return zlib.adler32(after, zlib.adler32(before, 256)) & 0xFFFF


def _check_header(header: bytes, position: int) -> None:
    if len(header) < BLOCK:
        raise FormatError(f"it is truncated: it ends at byte {position + len(header):,} without tar's end marker")
    total = _checksum(header[:148], header[156:])
    try:
        intact = int(header[148:156].strip(b"\0 "), 8) % 65521 == total
    except ValueError:
        intact = False
    if not intact:
        raise FormatError(f"the tar header at byte {position:,} is damaged" if position else "it is not a tar file")


def _number(decimal: bytes | None, field: bytes) -> int:
    if decimal is None and field[0] & 0x80:
        return int.from_bytes(field[1:])
    digits = decimal or field.strip(b"\0 ") or b"0"
    if not digits.isdigit() or len(digits) > 20 or (not decimal and max(digits) > ord("7")):
        raise FormatError("a member's size is damaged")
    return int(digits, 10 if decimal else 8)


def _extension(kind: bytes, body: bytes) -> dict[bytes, bytes]:
    """What a PAX or GNU header says about the member after it."""
    if kind != b"x":
        return {} if kind == b"g" else {b"path" if kind == b"L" else b"linkpath": body.rstrip(b"\0")}
    records, start = {}, 0
    while start < len(body):
        digits = body[start : start + 8].partition(b" ")[0]
        end = start + int(digits) if digits.isdigit() else start
        if not start < end <= len(body) or body[end - 1] != ord("\n"):
            raise FormatError("an extended tar header is damaged")
        keyword, _, records[keyword] = body[start + len(digits) + 1 : end - 1].partition(b"=")
        start = end
    return records


def _short_name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
