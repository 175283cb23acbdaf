"""InternLM's metric hook. It logs the accuracy, the perplexity and the timers of the `metric` plugin.

host train examples/fashion-mnist.yaml --no-hook metric --hook python:file=examples/python/metric.py
"""

from tenter import Batch, Context, Loss, SchedulerHook, Tensor, ops


class SchedulerMetricHook(SchedulerHook):
    needs = ()  # it only calls ops, so sharded logits can stay where they are

    def before_forward(self, scheduler: Context, inputs: Batch) -> None:
        scheduler.start_timer("fwd")

    def after_forward(self, scheduler: Context, outputs: Tensor) -> None:
        scheduler.stop_timer("fwd")

    def before_criterion(self, scheduler: Context, outputs: Tensor, label: Tensor | None) -> None:
        scheduler.start_timer("cal_loss")

    def after_criterion(self, scheduler: Context, loss: Loss) -> None:
        scheduler.stop_timer("cal_loss")
        predictions = ops.argmax(loss.outputs)
        correct, counted = ops.count_matches(predictions, loss.labels["labels"], loss.labels.get("label_weights"))
        scheduler.add_metric("accuracy", correct, counted)
        scheduler.add_metric("perplexity", loss.sum, loss.weight, "exp_mean")

    def before_backward(self, scheduler: Context, outputs: Tensor, outputs_grad: Tensor | None) -> None:
        scheduler.start_timer("bwd")

    def after_backward(self, scheduler: Context, inputs_grad: Tensor | None) -> None:
        scheduler.stop_timer("bwd")
