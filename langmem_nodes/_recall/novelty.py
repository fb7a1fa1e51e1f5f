"""How much each candidate adds to the better ones, so that a block covers a subject and does not repeat itself."""

import numpy as np

from langmem_nodes._recall.table import Flags, Table, Values, rows_with

_COMPARED, _ROWS = 48, 12
_OVERLAP = 0.06
"""What a candidate loses at most for being about the same as a better one."""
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
    # The same with the mean vector taken off each: what all the candidates have in common is the query's subject.
    means = similarity.sum(axis=0) / len(best)
    centred = similarity - means - (means - means.sum() / len(best))[:, None]
    lengths = np.sqrt(np.maximum(centred.diagonal(), 1e-6))
    # A message and its records are one saying, for which the best of them stands.
    first, rows = rows_with(table.log_ids[best], table.log_ids[best]), np.arange(len(best))
    better = (rows == first) & (rows < first[:, None])
    overlap = (centred / lengths * better).max(axis=1) / lengths
    repeats = ((similarity > _SAME_THING) & better).sum(axis=1)
    compared = (1 - _OVERLAP * overlap) * _REPEAT ** np.maximum(repeats - 1, 0)
    # Those further down were not compared, and must not gain by that.
    factors = np.full(len(table), np.sort(compared)[len(best) // 2])
    factors[best] = compared
    return dict(zip([record.id for record in table.records], factors.tolist(), strict=True))
