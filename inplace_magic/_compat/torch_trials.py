"""Torch's private names that only the copy and the guard of `--verify` need."""

from __future__ import annotations

import itertools
from typing import Any

from torch.utils.data import dataloader

# The attribute in which a DataLoader keeps its persistent workers; None until it is iterated.
LOADER_ITERATOR = "_iterator"

ITERATOR_WITH_WORKERS = dataloader._MultiProcessingDataLoaderIter
ITERATOR_WITHOUT_WORKERS = dataloader._SingleProcessDataLoaderIter
_LOADING_STATE = (
    *("_dataset", "_dataset_kind", "_auto_collation", "_collate_fn", "_drop_last", "_index_sampler", "_num_yielded"),
    *("_IterableDataset_len_called", "_profile_name"),
)


def loading_state(iterator: Any) -> dict[str, Any]:
    """What a DataLoader's iterator has apart from its workers."""
    if iterator._dataset_kind != dataloader._DatasetKind.Map:
        raise TypeError("only its workers know how far they have read")
    return {name: getattr(iterator, name) for name in _LOADING_STATE}


def load_without_workers(iterator: Any, state: dict[str, Any]) -> None:
    """Fill an empty iterator. Only the workers know their next batches, so it goes on in a new pass of the sampler."""
    vars(iterator).update(state, _num_workers=0, _pin_memory=False)
    new_pass = itertools.chain.from_iterable([iterator._index_sampler])  # it starts at the first `next`
    iterator._sampler_iter = itertools.islice(new_pass, iterator._num_yielded, None)
    iterator._dataset_fetcher = dataloader._DatasetKind.create_fetcher(
        iterator._dataset_kind, iterator._dataset, iterator._auto_collation, iterator._collate_fn, iterator._drop_last
    )
