"""Which head trains if none is named."""

from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.heads.registry import DEFAULT_HEAD, HEAD_FOR_TARGETS
from pipeline.models.heads.settings import TARGET_ARRAYS


def has_targets(cache: Cache) -> bool:
    return bool(cache.keys_with(*TARGET_ARRAYS))


def default_head(cache_dir: Location) -> str:
    return HEAD_FOR_TARGETS if has_targets(open_cache(cache_dir)) else DEFAULT_HEAD
