import re
import shlex

from langmem_nodes import Settings
from langmem_nodes.cli._parser import build
from scripts.reference import DOCS, pages


def test_the_reference_tables_are_what_the_code_says():
    for page, text in pages().items():
        assert page.read_text(encoding="utf-8") == text, "Run `python scripts/reference.py`."


def test_the_settings_in_the_manual_load(tmp_path, monkeypatch):
    page = (DOCS / "settings.md").read_text(encoding="utf-8")
    (tmp_path / "a.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    from_file = Settings.load(tmp_path / "a.toml")
    monkeypatch.setenv("LANGMEM_NODES_SAVING__FACT_CONFIDENCE", "0.8")
    for name, value in re.findall(r"^export (\w+)=(.*)", page, re.MULTILINE):
        monkeypatch.setenv(name, value)
    assert Settings.load() == from_file != Settings()


def test_the_commands_in_the_manual_parse():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    commands = re.findall(r"(?:^|`)langmem-nodes ([a-z]+ [^`&\n]*|doctor)", manual, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        assert build().parse_args(shlex.split(command, comments=True)).handler
