"""Depth maps as files."""

import io

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError

MILLIMETRE = 1e-3
_NO_DEPTH = 65535


def read_depth(url: str, unit: float = MILLIMETRE) -> np.ndarray:
    """(H, W) float32 from an image of 16 bits or more, or an .npy; 0 where there is no depth."""
    from PIL import Image

    content = io.BytesIO(files.read_bytes(url))
    try:
        if url.lower().endswith(".npy"):
            stored = np.lib.format.read_array(content, allow_pickle=False).squeeze()
        else:
            stored = np.asarray(Image.open(content, formats=["PNG", "PPM", "TIFF"]))
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is no PNG, PGM or TIFF" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DataError(f"{url} is not a whole depth map ({cause})") from None
    if stored.ndim != 2 or stored.dtype.kind not in "fiu" or stored.itemsize < 2:
        raise DataError(f"{url} holds {stored.dtype} of shape {stored.shape}; save depth as one channel of 16 bits")
    is_known = (stored > 0) & (stored < np.inf) & (stored != _NO_DEPTH)
    return np.multiply(stored, unit, out=np.zeros(stored.shape, np.float32), where=is_known, dtype=np.float32)
