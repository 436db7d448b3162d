import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The detector guide's example needs the reader's own data.
PAGES = [ROOT / "README.md", *(p for p in sorted(ROOT.glob("docs/*.md")) if p.stem != "detectors")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_exist(page):
    text = page.read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
    for link in re.findall(r"\]\(([\w./-]+)[#)]", text):
        assert (page.parent / link).exists(), link
