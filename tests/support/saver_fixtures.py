import pytest


@pytest.fixture
def open_saver():
    """Opens savers and closes them afterwards. Each has a cache of its own, as another process's would."""
    from langmem_checkpointers import CompactSaver

    opened = []

    def open_(database, **options):
        opened.append(CompactSaver(database, **options))
        return opened[-1]

    yield open_
    for saver in opened:
        saver.close()
