"""Saving a conversation, inline or through the queue: what `observe` and `auto_save` share."""

import logging
from collections.abc import Callable, Sequence

from langmem_nodes.errors import RunError
from langmem_nodes.records import Action, Receipt
from langmem_nodes.saving import jobs, pipeline, worker
from langmem_nodes.saving.conversation import Batch
from langmem_nodes.saving.extraction import Extraction, extract
from langmem_nodes.saving.health import ModelHealth
from langmem_nodes.saving.pipeline import Saved
from langmem_nodes.saving.secrets import clean_error
from langmem_nodes.settings import Settings
from langmem_nodes.steps import Steps
from langmem_nodes.tiers.erasure import ErasedError
from langmem_nodes.tiers.view import View

logger = logging.getLogger(__name__)

_CAUGHT_UP = 3
"""The most queued saves that a turn does once the model has answered it. The workers do the rest."""


def save_all(
    view: View,
    batches: Sequence[Batch],
    extracted: Callable[[Batch], Extraction | None] = lambda _: None,
    *,
    forgiving: bool = False,
) -> Steps[Saved]:
    """Save the batches in order. When `forgiving`, a failed write is a receipt, and is queued if the store allows."""
    total, queueing = Saved(), view.settings.save == "background"
    try:
        for batch in batches:
            if not queueing:
                try:
                    if not (found := extracted(batch)):
                        found = yield from extract(view, batch)
                        total += Saved(usage=found.usage)
                    if batch is batches[0] and not found.down:
                        total += yield from _catch_up(view, _CAUGHT_UP if found.by != "rules" else 1)
                    total += yield from pipeline.save(view, batch, found)
                    continue
                except RunError as error:
                    if not forgiving or isinstance(error, ErasedError):
                        raise
                    # The queue needs neither the embedder nor the index, and keeps the time at which it was said.
                    queueing, total = True, total + Saved([failure(error, view.settings)])
            total += pipeline.enqueue(view, batch)
    except ErasedError as error:
        return Saved([Receipt(Action.SKIPPED, None, str(error))])
    except RunError as error:
        if not forgiving:
            raise
        if not any(receipt.action is Action.FAILED for receipt in total.receipts):
            total += Saved([failure(error, view.settings)])
    finally:
        if total.queued:
            view.services.part(worker.Workers).wake(view)
    return total


def failure(error: Exception, settings: Settings) -> Receipt:
    why = clean_error(error, settings)
    logger.warning("A save failed, and will be tried again: %s", why)
    return Receipt(Action.FAILED, None, f"The save failed, and will be tried again: {why}")


def _catch_up(view: View, limit: int) -> Steps[Saved]:
    """What an earlier turn could not finish comes first."""
    entry, health = jobs.entry(view.backend, view.owner), view.services.part(ModelHealth)
    if not entry or (entry.owed and health.hanging):
        return Saved()
    return (yield from worker.drain(view, lambda _: True, limit)) or Saved()
