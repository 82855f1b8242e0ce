"""SphereFormer's public names."""

from pipeline.models.sphereformer import *  # noqa: F403
from pipeline.models.sphereformer import __all__ as __all__
