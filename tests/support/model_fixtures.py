import pytest


@pytest.fixture
def scripted():
    """`scripted(reply, ...)` builds a chat model; see `ScriptedModel`."""
    from tests.support.model_script import ScriptedModel

    return lambda *replies, **options: ScriptedModel(replies=list(replies), **options)
