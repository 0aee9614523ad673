"""The page that lists the ops."""

import runpy
from pathlib import Path


def test_the_page_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "ops_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "renew it with `python docs/ops_table.py`"
