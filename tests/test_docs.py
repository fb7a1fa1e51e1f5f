"""The README's and the manual's code, and the examples, run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- no-run -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PRELUDE = "from graphs.model import NoModel\nchat_model = NoModel()\n"


def code_of(page):
    return "\n".join(code for skip, code in BLOCK.findall(page.read_text(encoding="utf-8")) if not skip)


def run_python(*arguments, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env={**env, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(PRELUDE + code_of(page), encoding="utf-8")
    output = run_python("page.py", cwd=tmp_path)
    if page.name == "README.md":
        assert "allergic to peanuts" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_unrun_code_parses(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    assert [link for link in links if not (page.parent / link).exists()] == []
    for _, code in BLOCK.findall(text):
        compile(code, str(page), "exec")


EXAMPLES = {
    "quick_start.py": "allergic to peanuts",
    "agent.py": "vegetarian",
    "support_bot.py": "30 days",
}


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_with_no_key(example, tmp_path):
    output = run_python(str(example), cwd=tmp_path)
    assert output.strip()
    assert EXAMPLES.get(example.name, "") in output


def test_the_demo_remembers_across_processes(tmp_path):
    turns = re.split(r"^\d\. ", run_python("-m", "graphs.demo", cwd=tmp_path), flags=re.MULTILINE)[1:]
    assert turns[0].count("receipt") == 2
    assert "peanuts" in turns[1] and "Oslo" in turns[1] and "No model is set" in turns[1]
    assert "superseded" in turns[2]
    assert "Lima" in turns[3]
    assert all("outdated" in line for line in turns[3].splitlines() if "Oslo" in line)
    assert not re.search("peanuts|Oslo|Lima", turns[4])
