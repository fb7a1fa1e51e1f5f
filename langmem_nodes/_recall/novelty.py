"""How much each candidate adds to the better ones, so that a block covers a subject and does not repeat itself."""

from collections.abc import Sequence

import numpy as np

from langmem_nodes._recall.results import Recalled
from langmem_nodes._repo.search import Hit

_COMPARED, _ROWS = 48, 12
_OVERLAP = 0.06
"""What a candidate loses at most for being about the same as a better one."""
_SAME_THING, _REPEAT = 0.85, 0.3
"""The similarity of two sayings of one thing, and what is kept of a candidate's worth from the third saying on.

It only changes the order. "10 mg" and "40 mg" are as similar as that, and both are shown if there is room.
"""


def novelty(ranked: Sequence[Recalled], hits: Sequence[Hit]) -> dict[str, float]:
    """By id, a factor of up to 1 for the best relevant candidates. A store that gives no vectors has none."""
    vectors = {hit.record.id: hit.vector for hit in hits if hit.vector is not None}
    best = [item.record for item in ranked if item.relevant and item.record.id in vectors][:_COMPARED]
    if len(best) < 3:
        return {}
    table = np.array([vectors[record.id] for record in best])
    # A few rows at a time, since a larger product wakes BLAS's threads.
    similarity = np.concatenate([table[row : row + _ROWS] @ table.T for row in range(0, len(best), _ROWS)])
    # The same with the mean vector taken off each: what all the candidates have in common is the query's subject.
    means = similarity.mean(axis=0)
    centred = similarity - means - means[:, None] + means.mean()
    lengths = np.sqrt(np.maximum(centred.diagonal(), 1e-6))
    # A message and its records are one saying, for which the best of them stands.
    origins = [record.source.log_id or record.id for record in best]
    first = np.array([origins.index(origin) for origin in origins])
    rows = np.arange(len(best))
    better = (rows == first) & (rows < first[:, None])
    overlap = (centred / lengths / lengths[:, None] * better).max(axis=1)
    repeats = ((similarity > _SAME_THING) & better).sum(axis=1)
    factors = (1 - _OVERLAP * overlap) * _REPEAT ** np.maximum(repeats - 1, 0)
    found = dict(zip((record.id for record in best), factors.tolist(), strict=True))
    # Those further down were not compared, and must not gain by that.
    usual = sorted(found.values())[len(found) // 2]
    return {item.record.id: found.get(item.record.id, usual) for item in ranked}
