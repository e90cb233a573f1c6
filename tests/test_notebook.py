"""In a real Jupyter kernel."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parent.parent / "examples/cartpole_to_seaquest.ipynb"
#: Run after the example, in its kernel. The interrupt is the signal that the stop button sends.
INTERRUPTED = """
import signal
from stable_baselines3.common.callbacks import BaseCallback

class StopButton(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 160:
            signal.raise_signal(signal.SIGINT)
        return True

sb3_nature.train("CartPole-v1", n_timesteps=320, callback=StopButton, folder="logs/stopped")
"""


def test_the_example_runs_with_its_pictures_inline_and_an_interrupt_is_one_plain_line(tmp_path):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    notebook.cells += map(
        nbformat.v4.new_code_cell, [INTERRUPTED, "sb3_nature.Run().resume().load_model().num_timesteps"]
    )
    notebook.cells[-2].metadata["tags"] = ["raises-exception"]
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    *cells, stopped, resumed = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    shown = [output.data for outputs in cells for output in outputs if "data" in output]
    assert sum("image/png" in each for each in shown) == 3
    assert sum("data:video/mp4;base64" in each.get("text/html", "") for each in shown) == 2
    assert sum("steps/s" in each["text/plain"] for each in shown) == 3  # one line for each training
    printed = "".join(output.get("text", "") for outputs in cells for output in outputs)
    assert "steps/s" not in printed and "Warning" not in printed
    cartpole, car = map(float, re.findall(r"  mean (\S+) \+/-", printed))
    assert cartpole > 400 and car > -200
    assert re.fullmatch(r"Interrupted at step 160\. The run is saved in \S+, and can go on\.", *stopped[-1].traceback)
    assert resumed[-1].data["text/plain"] == "320"
