"""Where a glTF keeps its JSON and its buffers: in a GLB's chunks, in data URIs, or in files beside it."""

import base64
import posixpath
import struct
from urllib.parse import unquote, unquote_to_bytes

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.gltf.schema import Buffer, Document, parse_document
from pipeline.cache.meshes.parsers import CUT_SHORT, EXPORT_AGAIN, check_counts, read_content

_GLB_HEADER = struct.Struct("<4sIII4s")  # The magic, version and size; the first chunk's size and kind.
_CHUNK_HEADER_BYTES = 8


def read_gltf(url: str) -> tuple[Document, list[memoryview]]:
    """The JSON and every buffer's bytes."""
    content = read_content(url)
    text, end = _json_of(content)
    document = parse_document(text)
    check_counts(size=sum(buffer.byte_length for buffer in document.buffers))
    chunks = memoryview(content)[end:]
    return document, [
        _buffer_bytes(url, buffer, _binary_chunk(chunks) if index == 0 else None)
        for index, buffer in enumerate(document.buffers)
    ]


def buffer_files(url: str) -> list[str]:
    """Of a GLB, only the JSON is read."""
    end = _glb_json_end(files.read_bytes(url, 0, _GLB_HEADER.size))
    text, _ = _json_of(files.read_bytes(url, 0, end) if end else read_content(url))
    uris = [buffer.uri for buffer in parse_document(text).buffers if buffer.uri and not _is_data(buffer.uri)]
    return list(dict.fromkeys(_beside(url, uri) for uri in uris))


def _glb_json_end(content: bytes) -> int | None:
    """None for what is no GLB, whatever it is called."""
    if not content.startswith(b"glTF") or len(content) < _GLB_HEADER.size:
        return None
    _, version, _, size, kind = _GLB_HEADER.unpack_from(content)
    if version != 2 or kind != b"JSON":
        raise ValueError("it is damaged, or not of glTF's version 2; export it as glTF 2.0")
    return _GLB_HEADER.size + size


def _json_of(content: bytes) -> tuple[bytes, int]:
    """The JSON, and where it ends."""
    end = _glb_json_end(content)
    if end is None:
        return content, len(content)
    if end > len(content):
        raise ValueError(CUT_SHORT)
    return content[_GLB_HEADER.size : end], end


def _binary_chunk(chunks: memoryview) -> memoryview | None:
    size, kind = int.from_bytes(chunks[:4], "little"), chunks[4:_CHUNK_HEADER_BYTES]
    return chunks[_CHUNK_HEADER_BYTES:][:size] if kind == b"BIN\0" else None


def _buffer_bytes(url: str, buffer: Buffer, chunk: memoryview | None) -> memoryview:
    name = ""
    if not buffer.uri:
        data = chunk or memoryview(b"")
    elif _is_data(buffer.uri):
        data = memoryview(_decode_data(buffer.uri))
    else:
        name = _beside(url, buffer.uri)
        data = memoryview(_read_buffer_file(name, buffer.byte_length))
    if len(data) < buffer.byte_length:
        sizes = f"{len(data):,} of {buffer.byte_length:,} bytes"
        raise ValueError(f"its buffer {name or 'inside'} has only {sizes}, so {CUT_SHORT}")
    return data[: buffer.byte_length]


def _is_data(uri: str) -> bool:
    return uri[:5].lower() == "data:"


def _decode_data(uri: str) -> bytes:
    header, _, payload = uri.partition(",")
    data = unquote_to_bytes(payload)
    try:
        return base64.b64decode(data) if header.lower().endswith(";base64") else data
    except ValueError:
        raise ValueError(f"a buffer's base64 is damaged; {EXPORT_AGAIN}") from None


def _read_buffer_file(url: str, size: int) -> bytes:
    try:
        size = min(size, files.stat(url)[0])
        return files.read_bytes(url, 0, size) if size else b""
    except DataError as error:
        raise ValueError(f"{error}; put that buffer beside it, or export it as GLB") from None


def _beside(url: str, uri: str) -> str:
    """A file from a stranger must not make us read anything outside its own folder."""
    path = posixpath.normpath(unquote(uri).replace("\\", "/"))
    if ":" in path or "\0" in path or path.split("/")[0] in ("", ".."):
        raise ValueError(f"its buffer {uri[:200]!r} is not in its folder; export it as GLB, or with buffers beside it")
    return files.join(files.parent(url), path)
