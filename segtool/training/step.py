"""What a step does with its batch. It is only tensors in and tensors out, and never waits for a
GPU, so it can be captured as a graph."""

from typing import Any

import torch
from torch import Tensor

from segtool.model.network import Network
from segtool.ops.derived import fixed_weights
from segtool.ops.narrowing import integer_products
from segtool.precision import computing_in
from segtool.tasks.parts import Model, Objective
from segtool.training.optimizer import Optimizer
from segtool.training.process_group import ProcessGroup
from segtool.training.timings import StepTimer


class Learner:
    def __init__(
        self, model: Network, objective: Objective, group: ProcessGroup, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the network's inside."""
        self.model, self.objective, self.group, self.dtype = model, objective, group, dtype
        train = objective.config.train
        self.optimizer = Optimizer(
            model.parameters(), train.optimizer == "soap", train.weight_decay
        )
        model.chain()
        self.forward: Model = model
        self.recent_loss = torch.zeros((), device=model.device)
        self.recent_tally = torch.zeros(objective.tally_size, device=model.device)

    def tensors(self) -> dict[str, Tensor]:
        """All that a step changes."""
        parts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state()}
        named = {f"{part}.{name}": t for part, group in parts.items() for name, t in group.items()}
        tally = {"recent_tally": self.recent_tally} if self.objective.tally_size else {}
        return named | {"recent_loss": self.recent_loss} | tally

    def backpropagate(self, batch: Any, shares: Tensor, timer: StepTimer) -> None:
        """Leaves the gradient of the task's objective over the joint batch.

        A log keeps gradients the same size as the error falls. `shares` are from `recency`.
        """
        with fixed_weights({}), integer_products(self.dtype == torch.int16):
            with timer.phase("forward"), computing_in(self.model.device, self.dtype):
                total, terms, objective, tally = self.objective.loss(self.forward, batch)
                joint_total, joint_count = self.group.mean(torch.stack([total.detach(), terms]))
                self.recent_loss.lerp_(joint_total / joint_count.clamp(min=1), shares[0])
                if tally is not None:
                    self.recent_tally.lerp_(tally, shares[1])
            with timer.phase("backward"):
                if objective is None:
                    total.backward(1 / (joint_total + 1e-8 * joint_count + 1e-20))
                else:
                    objective.backward()
                self.group.average_gradients(self.optimizer.parameters)


def recency(number: int) -> tuple[float, float]:
    """That step's share in the recent loss, and in the recent tally."""
    return max(0.05, 1 / number), max(0.02, 1 / number)
