from contextlib import ExitStack

import pytest


@pytest.fixture
def scripted():
    """`scripted(reply, ...)` builds a chat model; see `ScriptedModel`."""
    from tests.support.model_script import ScriptedModel

    return lambda *replies, **options: ScriptedModel(replies=list(replies or ["Noted."]), **options)


@pytest.fixture
def model_server():
    """`model_server(reply, ...)` starts an OpenAI-compatible server; its `.model()` is a real `ChatOpenAI`."""
    from tests.support.model_server import ModelServer

    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(ModelServer(*replies, **options))
