"""What is installed, and what importing it costs."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import langmem_nodes

ROOT = Path(__file__).parent.parent
HEAVY = {
    "sqlalchemy",
    "numpy",
    "onnxruntime",
    "qdrant_client",
    "qdrant_edge",
    "tiktoken",
    "openai",
    "redis",
    "langchain",
}


def modules_after(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return set(output.split())


@pytest.mark.parametrize("name", langmem_nodes.__all__)
def test_every_export_loads_and_is_documented(name):
    assert getattr(langmem_nodes, name).__doc__


def test_memory_and_the_nodes_import_nothing_heavy():
    ours = modules_after("from langmem_nodes import Memory, MemoryState, auto_save, context_assemble")
    assert HEAVY & (ours - modules_after("import langgraph.graph")) == set()


def test_the_saver_needs_only_the_database_and_the_errors():
    loaded = modules_after("from langmem_checkpointers import CompactSaver")
    ours = {name.split(".")[1] for name in loaded if name.startswith("langmem_nodes.")}
    assert ours <= {"database", "errors"}


def test_the_wheel_holds_two_typed_packages_and_their_data(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {
        "langmem_nodes",
        "langmem_checkpointers",
    }
    assert {"langmem_nodes/py.typed", "langmem_checkpointers/py.typed", "langmem_nodes/text/languages/ko.toml"} <= names
