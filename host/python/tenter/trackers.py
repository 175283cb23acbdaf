"""Callbacks that send the log to MLflow and to Weights & Biases. Each imports its client only when a run starts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ._callback import Callback
from ._context import Context


def _settings(trainer: Context) -> dict[str, Any]:
    """All that the run has resolved. Both clients bring PyYAML."""
    import yaml

    return dict(yaml.safe_load(Path(trainer.setting("output_dir") or "", "run.yaml").read_text(encoding="utf-8")))


def _metrics(figures: dict[str, Any]) -> dict[str, float]:
    """As train/loss, eval/loss or eval/news/loss."""
    prefix = "/".join(figures[key] for key in ("split", "dataset") if key in figures)
    return {f"{prefix}/{name}": float(it) for name, it in figures.items() if name not in ("split", "dataset", "step")}


class _Tracker(Callback):
    """One run of the tracker's for one training, however often that is resumed."""

    ranks = 0

    def __init__(self) -> None:
        self.run_id: str | None = None
        self._resumed: str | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._resumed = state["run_id"]

    def _take_resumed(self) -> str | None:
        resumed, self._resumed = self._resumed, None
        return resumed


class MLflowCallback(_Tracker):
    """It logs into the active run, if there is one, and leaves that open. MLflow's environment variables apply."""

    def __init__(self, experiment: str | None = None, run_name: str | None = None, tracking_uri: str | None = None):
        super().__init__()
        self.experiment, self.run_name, self.tracking_uri = experiment, run_name, tracking_uri
        self._logging = self._owned = False

    def on_train_start(self, trainer: Context) -> None:
        import mlflow

        resumed = self._take_resumed()
        self._owned = mlflow.active_run() is None
        if self._owned and self.tracking_uri:
            mlflow.set_tracking_uri(self.tracking_uri)
        if self._owned and self.experiment:
            mlflow.set_experiment(self.experiment)
        run = mlflow.active_run() or mlflow.start_run(resumed, run_name=self.run_name)
        self.run_id, self._logging = run.info.run_id, True
        # A parameter cannot be changed once it is logged.
        mlflow.log_params({key: value for key, value in _settings(trainer).items() if key not in run.data.params})

    def on_log(self, figures: dict[str, Any]) -> None:
        if self._logging:
            import mlflow

            mlflow.log_metrics(_metrics(figures), step=figures["step"], run_id=self.run_id)

    def _end(self, status: str) -> None:
        if self._logging and self._owned:
            import mlflow

            mlflow.end_run(status)
        self._logging = False

    def on_train_end(self) -> None:
        self._end("FINISHED")

    def teardown(self) -> None:
        self._end("KILLED")


class WandbCallback(_Tracker):
    """`options` go to wandb.init. It logs into the active run, if there is one, and leaves that open."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options
        self._run: Any = None
        self._owned = False

    def on_train_start(self, trainer: Context) -> None:
        import wandb

        resumed = self._take_resumed()
        self._owned = wandb.run is None
        options = {"dir": trainer.setting("output_dir")} | ({"id": resumed, "resume": "allow"} if resumed else {})
        self._run = wandb.run or wandb.init(**options | self.options)
        self.run_id = self._run.id
        self._run.config.update(_settings(trainer), allow_val_change=True)
        # Its own steps may not go back, as a resumed run's do.
        self._run.define_metric("*", step_metric="step")

    def on_log(self, figures: dict[str, Any]) -> None:
        if self._run:
            self._run.log(_metrics(figures) | {"step": figures["step"]})

    def _end(self, exit_code: int) -> None:
        run, self._run = self._run, None
        if run and self._owned:
            run.finish(exit_code)

    def on_train_end(self) -> None:
        self._end(0)

    def teardown(self) -> None:
        self._end(1)
