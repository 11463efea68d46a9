import re
from pathlib import Path


def test_the_manuals_samples_run():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    samples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert samples
    exec("".join(samples), {})
