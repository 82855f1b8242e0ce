"""Names for what heads read and prepare, for code that should not have to import torch."""

from collections.abc import Mapping

import numpy as np

Arrays = dict[str, np.ndarray]
Inputs = Mapping[str, np.ndarray]
"""The arrays of one sample that a head may read."""
