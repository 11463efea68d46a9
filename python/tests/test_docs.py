import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manuals_samples_run(page):
    names = {}
    for sample in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        for framework in re.findall(r"^import (torch|jax)", sample, re.MULTILINE):
            pytest.importorskip(framework)
        exec(compile(sample, page.name, "exec"), names)
