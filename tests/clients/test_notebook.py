"""A run in a real Jupyter kernel, which is reached over a socket file."""

import os
import re

from jupyter_client.manager import KernelManager

from support.python import PACKAGE
from support.samples import text_run


def test_the_cell_shows_a_bar_and_the_stop_button_saves(work, monkeypatch):
    def run(code, on_text=lambda text: None):
        def note(message):
            if message["msg_type"] == "stream":
                shown.append(message["content"]["text"])
                on_text("".join(shown))

        shown = []
        return client.execute_interactive(code, output_hook=note, timeout=300)["content"], "".join(shown)

    def stop_once(text):
        if text.count("\r[") >= 2 and not stopped:
            stopped.append(kernel.interrupt_kernel())

    monkeypatch.chdir(work.folder)
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    kernel, stopped = KernelManager(transport="ipc", ip="kernel"), []
    kernel.start_kernel(env=environment | {"PYTHONPATH": str(PACKAGE), "IPYTHONDIR": str(work.folder)})
    client = kernel.client()
    try:
        client.wait_for_ready(300)
        settings = text_run(work, max_steps=10**8, save_steps=10**8, learning_rate=0, output_dir="out")
        reply, shown = run(
            f"import tenter; tenter.Trainer(args=tenter.TrainingArguments(config={settings})).train()", stop_once
        )
        assert reply["ename"] == "KeyboardInterrupt" and list(work.folder.glob("out/checkpoints/step-*"))
        assert re.search(r"\r\[ +\] step \d+/100000000  smoothed loss", shown) and "\033" not in shown
        assert "train   step" not in shown and run("1")[0]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
