"""Names for what heads read and prepare, for code that should not have to import torch."""

from collections.abc import Mapping

import numpy as np

Arrays = dict[str, np.ndarray]
Sample = Mapping[str, np.ndarray]
