"""The checks around an app's own comparator."""

from collections.abc import Iterable
from dataclasses import dataclass

from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.protocols import Comparator, Comparison
from langmem_nodes.errors import RunError

_NO_REASON = "The comparator gave no reason."


@dataclass(frozen=True, slots=True)
class CheckedComparator:
    """Turns an exception or a wrong answer into a `RunError`, so the write is abandoned whole and can be retried."""

    comparator: Comparator

    def compare(self, earlier: str, later: str) -> Comparison:
        match self._call("compare", earlier, later):
            case (str(relation), str(reason)) if relation in list(Relation):
                return Comparison(Relation(relation), arguments.storable(reason) or _NO_REASON)
            case (str(relation), str(reason), [*rest]) if relation in list(Relation) and _are_texts(rest):
                remainder = tuple(arguments.storable(str(text)) for text in rest)
                return Comparison(Relation(relation), arguments.storable(reason) or _NO_REASON, remainder)
            case answer:
                fix = "Return Comparison(relation, reason), with a Relation and a string."
                raise RunError(f"The comparator's compare() gave {arguments.show(answer)}. {fix}")

    def slot(self, text: str) -> str | None:
        answer = self._call("slot", text)
        if not isinstance(answer, str | None):
            raise RunError(f"The comparator's slot() gave {arguments.show(answer)}. Return a string or None.")
        return arguments.storable(answer) if answer else None

    def searches(self, text: str) -> list[str]:
        answer = self._call("searches", text) if hasattr(self.comparator, "searches") else []
        if not isinstance(answer, list | tuple) or not _are_texts(answer):
            raise RunError(f"The comparator's searches() gave {arguments.show(answer)}. Return a list of strings.")
        return list(answer)

    def _call(self, method: str, *texts: str) -> object:
        try:
            return getattr(self.comparator, method)(*texts)
        except Exception as error:
            raise RunError(f"The comparator's {method}() failed ({type(error).__name__}: {error}).") from error


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) and value.strip() for value in values)
