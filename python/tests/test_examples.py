"""Each example checks its own result."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")


@pytest.mark.parametrize(
    "command", ["sinkhorn.py 300", "transformer.py", "hessian.py", "graph_attention.py", "wave_speed.py 12"]
)
def test_example(command, monkeypatch):
    words = command.split()
    monkeypatch.setattr("sys.argv", words)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / words[0]), run_name="__main__")
