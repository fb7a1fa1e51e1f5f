"""A program written against a release keeps working. Never remove a line from surface.txt."""

from tests.released.surface import pinned, surface


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(pinned() - surface()) == []


def test_new_public_names_are_meant():
    assert sorted(surface() - pinned()) == [], "Make these private, or run: python -m tests.released.surface"
