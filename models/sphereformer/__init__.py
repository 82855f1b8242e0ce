"""SphereFormer (arXiv 2303.12766) in plain torch: a sparse U-Net with attention in cubic and radial windows."""

from pipeline.models.sphereformer.attention import SphereFormerBlock, WindowedRelPosAttention
from pipeline.models.sphereformer.checkpoint import load_checkpoint
from pipeline.models.sphereformer.sparse import SparseTensor
from pipeline.models.sphereformer.unet import SphereFormerSegmentation, SphereFormerUBlock
from pipeline.models.sphereformer.windows import cart2sphere, exponential_split

__all__ = [
    "SparseTensor",
    "SphereFormerBlock",
    "SphereFormerSegmentation",
    "SphereFormerUBlock",
    "WindowedRelPosAttention",
    "cart2sphere",
    "exponential_split",
    "load_checkpoint",
]
