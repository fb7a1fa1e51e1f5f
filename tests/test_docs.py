"""The README's and the manual's code, and the examples, run as written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- no-run -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"^<!-- output -->\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
TUTORIAL_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Dates, ids and scores differ from run to run, or from one processor to another.
VARYING = re.compile(r"0\.\d+|\d{1,2} [A-Z][a-z]{2} \d{4}|\d{4}-\d\d-\d\d( \d\d:\d\d)?|[0-9a-f]{16}")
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


def run_command(line, cwd):
    program, *arguments = shlex.split(line)
    return run_python(*{"python": [], "langmem-nodes": ["-m", "langmem_nodes.cli"]}[program], *arguments, cwd=cwd)


def comparable(output):
    return [line.rstrip() for line in VARYING.sub("*", output).splitlines()]


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page) and page != TUTORIAL], ids=lambda p: p.name)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path):
    (tmp_path / "page.py").write_text(PRELUDE + code_of(page), encoding="utf-8")
    output = run_python("page.py", cwd=tmp_path)
    if shown := OUTPUT.findall(page.read_text(encoding="utf-8")):
        assert comparable(output) == comparable("".join(shown))


def test_each_step_of_the_tutorial_prints_what_it_shows(tmp_path):
    commands = 0
    for language, block in TUTORIAL_BLOCK.findall(TUTORIAL.read_text(encoding="utf-8")):
        if language == "python":
            (tmp_path / block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            assert comparable(run_command(command, tmp_path)) == comparable(shown), command
            commands += 1
    assert commands


def test_the_evaluation_pages_file_passes(cli, tmp_path):
    page = (ROOT / "docs" / "evaluation.md").read_text(encoding="utf-8")
    (tmp_path / "cases.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")
    assert cli("eval", "cases.yaml", "--json").json["score"] == 100


def test_the_api_page_lists_every_export():
    import langmem_checkpointers
    import langmem_nodes

    listed = re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {name for name in listed if "." not in name} == set(langmem_nodes.__all__)
    assert {f"langmem_checkpointers.{name}" for name in langmem_checkpointers.__all__} <= set(listed)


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


def test_the_readmes_figures_are_those_of_the_benchmarks():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    claims = re.findall(r"^\| \[.*\]\((docs/benchmarks/[\w-]+\.md).*?\|(.*)$", readme, re.MULTILINE)
    claims += [(page, text) for text, page in re.findall(r"\[([^]]*%[^]]*)\]\((docs/benchmarks/[\w-]+\.md)", readme)]
    assert claims
    for page, text in claims:
        measured = re.findall(r"\d[\d.,]*\d", (ROOT / page).read_text(encoding="utf-8"))
        assert set(re.findall(r"\d[\d.,]*\d", text)) <= set(measured), page
