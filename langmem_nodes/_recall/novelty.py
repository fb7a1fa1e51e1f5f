"""How much each candidate adds to the better ones, so that a block covers a subject and does not repeat itself."""

import numpy as np

from langmem_nodes._recall.table import Flags, Table, Values, rows_with

_COMPARED, _ROWS = 36, 18
_SAME_THING, _REPEAT = 0.85, 0.3
"""The similarity of two sayings of one thing, and what is kept of a candidate's worth from the third saying on.

It only changes the order. "10 mg" and "40 mg" are as similar as that, and both are shown if there is room.
"""


def novelty(table: Table, scores: Values, relevant: Flags) -> dict[str, float]:
    """By id, a factor of up to 1 for the best relevant candidates. A store that gives no vectors has none."""
    order = (-scores).argsort(kind="stable")
    best = order[(relevant & table.embedded)[order]][:_COMPARED]
    if len(best) < 3:
        return {}
    vectors = table.vectors[table.embedded.cumsum()[best] - 1]
    # A few rows at a time, since a larger product wakes BLAS's threads.
    similarity = np.concatenate([vectors[row : row + _ROWS] @ vectors.T for row in range(0, len(best), _ROWS)])
    # A message and its records are one saying, for which the best of them stands.
    first, rows = rows_with(table.log_ids[best], table.log_ids[best]), np.arange(len(best))
    better = (rows == first) & (rows < first[:, None])
    repeats = ((similarity > _SAME_THING) & better).sum(axis=1)
    factors = _REPEAT ** np.maximum(repeats - 1, 0)
    if factors.min() == 1:
        return {}
    # Those further down were not compared, and must not gain by that.
    found = dict.fromkeys((record.id for record in table.records), float(np.sort(factors)[len(best) // 2]))
    return found | dict(zip((table.records[row].id for row in best), factors.tolist(), strict=True))
