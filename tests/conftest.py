import atexit
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("LANGSMITH_TRACING", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# What a store on a database server holds in an outage goes there.
os.environ["XDG_STATE_HOME"] = (_state := tempfile.TemporaryDirectory(prefix="langmem-state-")).name
atexit.register(_state.cleanup)

pytest_plugins = [f"tests.support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _tokenizer_loaded():
    """Offline, a process warns once about the vocabulary. That must not fall to whichever test comes first."""
    from langmem_nodes._text import tokens  # Not before the environment is set.

    tokens.counter(None)
