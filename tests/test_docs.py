import os
import re
import subprocess
import sys
from itertools import groupby

from brainloop.projections.kpis import SECTIONS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def kpi_tables():
    tables = []
    for section, kpis in SECTIONS.items():
        rows = [
            f"| {', '.join(f'`{kpi.name}`' for kpi in alike)} | {meaning} |\n"
            for meaning, alike in groupby(kpis, key=lambda kpi: kpi.meaning)
        ]
        tables.append(f"## {section}\n\n| KPI | Meaning |\n|---|---|\n{''.join(rows)}")
    return "\n".join(tables)


def test_the_kpi_page_holds_the_definitions():
    assert (ROOT / "docs" / "kpis.md").read_text().endswith(kpi_tables()), kpi_tables()


def test_the_readme_s_agent_prints_what_its_comments_say(folder):
    [program] = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.S)
    environment = os.environ | {"BRAINLOOP_DATA": str(folder)}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert printed.decode().splitlines() == re.findall(r"print\(.*# (.*)", program)


def test_links_between_pages_lead_somewhere():
    links = [
        (it, link) for it in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", it.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
