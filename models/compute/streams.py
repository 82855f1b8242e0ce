"""Random streams that depend on what they are for, never on workers or order."""

import hashlib
import json

import numpy as np


def random_stream(seed: int, *names: str | int) -> np.random.Generator:
    """A generator determined by the seed and the names, such as a scene and a snippet."""
    digest = hashlib.sha256(json.dumps([seed, *names], default=int).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
