"""AdamW through torch's fused function. Its Optimizer class would import the compiler, a third of the start-up."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


class AdamW:
    """With gradient clipping by norm (0: none). `state` is flat, as a checkpoint stores it."""

    def __init__(self, parameters: Sequence[nn.Parameter], weight_decay: float, clip: float) -> None:
        self.parameters, self.weight_decay, self.clip = parameters, weight_decay, clip
        self.state: dict[str, Tensor] = {}
        for index, parameter in enumerate(parameters):
            self.state |= {f"{index}.{name}": torch.zeros_like(parameter) for name in ("mean", "square")}
            self.state[f"{index}.step"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        gradients = {index: x.grad for index, x in enumerate(self.parameters) if x.grad is not None}
        parameters = [self.parameters[index] for index in gradients]
        if self.clip:
            nn.utils.clip_grad_norm_(parameters, self.clip, foreach=True)
        means, squares, steps = ([self.state[f"{i}.{name}"] for i in gradients] for name in ("mean", "square", "step"))
        tensors: Any = [*parameters], [*gradients.values()], means, squares, [], steps
        constants: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
        adamw(*tensors, **constants | {"fused": True, "lr": rate, "weight_decay": self.weight_decay})
        for parameter in parameters:
            parameter.grad = None
