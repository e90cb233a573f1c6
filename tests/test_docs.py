import re
from pathlib import Path

import pytest

from sb3_nature.zoo import config

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL), {}
    for example in examples:
        exec(example, names)
    assert len(names["games"]) == 2 and (tmp_path / "first/model.zip").exists()


def test_each_of_our_settings_is_documented():
    page = (ROOT / "docs/training.md").read_text()
    assert [key for key in config._OUR_KEYS if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
