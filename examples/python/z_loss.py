"""A term of the loss: PaLM's penalty on the square of each row's log-sum-exp, as in ../plugins/z-loss.c.

host train examples/fashion-mnist.yaml --hook 'python:file=examples/python/z_loss.py,arguments={weight: 0.01}'
"""

from tenter import Context, Loss, SchedulerHook, ops


class ZLoss(SchedulerHook):
    def __init__(self, weight: float = 1e-4) -> None:
        self.weight = weight

    def after_criterion(self, scheduler: Context, loss: Loss) -> None:
        squares = ops.log_sum_exp(loss.outputs) ** 2 * ops.row_weights(loss.outputs, loss.labels)
        if scheduler.state.training:
            loss.sum += self.weight * squares.sum()
