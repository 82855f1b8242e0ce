"""The [export] table."""

from pydantic import Field

from pipeline.models.settings import Settings


class ExportSettings(Settings):
    """A shard holds at most `shard_size` samples, all of one scene, so that adding scenes changes no other shard."""

    shard_size: int = Field(64, ge=1, le=10_000)
