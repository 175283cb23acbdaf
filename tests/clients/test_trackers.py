"""The trackers' callbacks, with the real clients on local files. Nothing is sent anywhere."""

import json
import os

import pytest

from support.python import run_of, tenter, trainer
from support.samples import text_run

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


class Breaker(tenter.Callback):
    def on_batch_start(self, trainer):
        if trainer.state.step == 3:
            raise ZeroDivisionError


def broken_and_resumed(work, make, after_the_break):
    settings = text_run(work, eval_fraction=0.2, save_steps=2, output_dir=work.path())
    pytest.raises(ZeroDivisionError, trainer(work, settings, callbacks=[first := make(), Breaker()]).train)
    after_the_break(first.run_id)
    resumed = trainer(work, settings, callbacks=[second := make()])
    resumed.train(resume=True)
    resumed.eval()
    assert first.run_id == second.run_id
    return run_of(resumed), first.run_id


def test_mlflow_gets_one_run_with_the_settings_and_the_log(work):
    import mlflow

    def was_killed(run_id):
        assert client.get_run(run_id).info.status == "KILLED"

    place = (work.folder / "mlruns").as_uri()
    client = mlflow.MlflowClient(place)
    run, run_id = broken_and_resumed(work, lambda: tenter.MLflowCallback("mine", "one", place), was_killed)
    (logged,) = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    assert (logged.info.run_id, logged.info.status, logged.info.run_name) == (run_id, "FINISHED", "one")
    assert (logged.data.params["learning_rate"], logged.data.params["batch_size"]) == ("0.1", "5")
    for split in ("train", "eval"):
        history = [(it.step, it.value) for it in client.get_metric_history(run_id, f"{split}/loss")]
        assert history == [(line["step"], line["loss"]) for line in run.lines(split)]
    with mlflow.start_run() as own:
        trainer(work, text_run(work), callbacks=[tenter.MLflowCallback()]).train()
        assert mlflow.active_run() is own and "train/loss" in client.get_run(own.info.run_id).data.metrics


def wandb_records(file):
    """Its log is LevelDB's: after a header of 7 bytes, pieces with headers of 7, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = file.read_bytes(), 7, b""
    while (at := at + (left if (left := -at % 32768) < 7 else 0)) < len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # it is all of a record, or its end
            yield Record.FromString(whole)
            whole = b""


def test_wandb_gets_one_run_with_the_settings_and_the_log(work, monkeypatch):
    import wandb

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(work.folder))
    try:
        run, run_id = broken_and_resumed(work, lambda: tenter.WandbCallback(project="mine"), lambda _: None)
    finally:
        wandb.teardown()
    files = sorted(run.output.glob(f"wandb/offline-run-*/run-{run_id}.wandb*"))
    records = [record for file in files for record in wandb_records(file)]
    history = [values(it.history.item) for it in records if it.HasField("history")]
    for split in ("train", "eval"):
        logged = [(row["step"], row[f"{split}/loss"]) for row in history if f"{split}/loss" in row]
        assert logged == [(line["step"], line["loss"]) for line in run.lines(split)]
    assert any(values(it.config.update).get("learning_rate") == 0.1 for it in records)
    assert [it.exit.exit_code for it in records if it.HasField("exit")] == [1, 0]
