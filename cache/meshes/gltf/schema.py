"""The part of a glTF's JSON that shapes its geometry."""

import json
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError
from pydantic.alias_generators import to_camel

from pipeline.cache.meshes.parsers import EXPORT_AGAIN
from pipeline.cache.meshes.text import as_text

Index = NonNegativeInt
Vector = tuple[float, float, float]

_INSTANCING, _VISIBILITY = "EXT_mesh_gpu_instancing", "KHR_node_visibility"
_READ_EXTENSIONS = (_INSTANCING, _VISIBILITY, "KHR_mesh_quantization")
_APPEARANCE_TOPICS = ("materials", "texture", "lights", "technique", "xmp", "animation")
_COMPRESSIONS = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Buffer(_Object):
    byte_length: NonNegativeInt
    uri: str | None = None


class BufferView(_Object):
    buffer: Index
    byte_length: NonNegativeInt
    byte_offset: NonNegativeInt = 0
    byte_stride: NonNegativeInt = 0


class Place(_Object):
    buffer_view: Index
    byte_offset: NonNegativeInt = 0


class SparseIndices(Place):
    component_type: Literal[5121, 5123, 5125]


class Sparse(_Object):
    count: NonNegativeInt
    indices: SparseIndices
    values: Place


class Accessor(_Object):
    component_type: int
    count: NonNegativeInt
    type: str
    buffer_view: Index | None = None
    byte_offset: NonNegativeInt = 0
    normalized: bool = False
    sparse: Sparse | None = None


class Primitive(_Object):
    attributes: dict[str, Index]
    indices: Index | None = None
    mode: Annotated[int, Field(ge=0, le=6)] = 4
    targets: list[dict[str, Index]] = Field(default_factory=list)


class Mesh(_Object):
    primitives: list[Primitive]
    weights: tuple[float, ...] = ()


class Skin(_Object):
    joints: list[Index]
    inverse_bind_matrices: Index | None = None


class Node(_Object):
    children: tuple[Index, ...] = ()
    mesh: Index | None = None
    skin: Index | None = None
    weights: tuple[float, ...] = ()
    matrix: Annotated[list[float], Field(min_length=16, max_length=16)] | None = None
    translation: Vector = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: Vector = (1, 1, 1)
    instances: dict[str, Index] | None = Field(
        default=None, validation_alias=AliasPath("extensions", _INSTANCING, "attributes")
    )
    visible: bool = Field(default=True, validation_alias=AliasPath("extensions", _VISIBILITY, "visible"))


class Scene(_Object):
    nodes: tuple[Index, ...] = ()


class Document(_Object):
    scene: Index | None = None
    scenes: tuple[Scene, ...] = ()
    nodes: tuple[Node, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    skins: tuple[Skin, ...] = ()
    accessors: tuple[Accessor, ...] = ()
    buffer_views: tuple[BufferView, ...] = ()
    buffers: tuple[Buffer, ...] = ()


class _Needs(_Object):
    version: str | float = Field(validation_alias=AliasPath("asset", "version"))
    extensions_required: tuple[str, ...] = ()
    extensions_used: tuple[str, ...] = ()


def parse_document(content: bytes) -> Document:
    try:
        tree = json.loads(as_text(content).read().rstrip("\0"))
        _check_needs(_Needs.model_validate(tree))
        return Document.model_validate(tree)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged, or not glTF ({error}); {EXPORT_AGAIN}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise ValueError(f"it is not valid glTF at {where} ({first['msg']}); {EXPORT_AGAIN}") from None


def _check_needs(needs: _Needs) -> None:
    if str(needs.version).partition(".")[0] != "2":
        raise ValueError(f"it is glTF {needs.version}; export it as glTF 2.0")
    # This one moves the whole model, yet not every writer calls it required.
    for name in (*needs.extensions_required, *{"CESIUM_RTC"}.intersection(needs.extensions_used)):
        if name in _COMPRESSIONS:
            raise ValueError("its geometry is compressed (Draco or meshopt); export it without compression")
        if name not in _READ_EXTENSIONS and not name.partition("_")[2].startswith(_APPEARANCE_TOPICS):
            raise ValueError(f"it needs the extension {name}, which may change its shape; export it without, or as PLY")
