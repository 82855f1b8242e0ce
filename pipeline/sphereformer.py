"""SphereFormer's public names."""

from models.sphereformer import *  # noqa: F403
from models.sphereformer import __all__ as __all__
