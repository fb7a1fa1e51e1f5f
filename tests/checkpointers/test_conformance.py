from langgraph.checkpoint.conformance import checkpointer_test, validate

from langmem_checkpointers import CompactSaver


async def test_passes_all_81_conformance_tests(database):
    @checkpointer_test(name="CompactSaver")
    async def factory():
        async with CompactSaver(database) as saver:
            yield saver

    results = (await validate(factory)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
