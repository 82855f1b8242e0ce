"""A batch run in parts side by side. For a small network that is quicker than sharing each operation among threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import torch
from torch import Tensor

from pipeline.models.heads.base import Batch, Head

MOST_PARTS = 4
"""More only queue for Python's lock."""


class InParts:
    """Stands in for a head, on `count` threads that stay, since each keeps torch's convolutions ready for itself."""

    def __init__(self, head: Head, count: int) -> None:
        self._head, self._count = head, count
        self._pool = ThreadPoolExecutor(count, "part", torch.get_num_threads)  # Asking sets a new thread's number.
        self._parts: list[Tensor] = []

    def __call__(self, batch: Batch) -> Tensor:
        """The logits, as a leaf."""
        with_gradient = torch.is_grad_enabled()

        def forward(*tensors: Tensor) -> Tensor:
            with torch.set_grad_enabled(with_gradient):
                return self._head(dict(zip(batch, tensors, strict=True)))

        self._parts = list(self._pool.map(forward, *(tensor.chunk(self._count) for tensor in batch.values())))
        return torch.cat([part.detach() for part in self._parts]).requires_grad_(with_gradient)

    def backward(self, logits: Tensor) -> None:
        """Pass the gradient of the last logits on to the head's weights."""
        assert logits.grad is not None
        parameters, given = list(self._head.parameters()), logits.grad.split(list(map(len, self._parts)))
        found = self._pool.map(lambda part, grad: torch.autograd.grad(part, parameters, grad), self._parts, given)
        for parameter, *own in zip(parameters, *found, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(reduce(torch.add, own))  # AdamW needs its layout.
