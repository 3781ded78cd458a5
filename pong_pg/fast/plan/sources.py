"""Hands a plan's sources to the kernels: first their backgrounds, and then a batch's entries."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array
from pong_pg.fast.kernels.entries import are_spans, search
from pong_pg.fast.kernels.tables import LISTED, SCREENS, Inputs
from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.layers import SMALLEST_SCREEN, Source
from pong_pg.fast.plan.trace import Slot
from pong_pg.fast.threads import ThreadPool

FULLEST_SHARE = 1 / 8  # of numbers that differ from the background, past which torch is quicker
_NOTHING = Inputs(
    np.zeros((0, 0), np.int8),
    np.zeros((0, 0), np.int64),
    np.zeros(0, np.int32),
    np.zeros(0, np.float32),
    is_background=False,
)


class Sources:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._searched = {n: source for n, source in enumerate(sources) if source.kind == LISTED}
        self._encoded = [source.slot for source in sources if source.kind != LISTED]
        self._backgrounds = [np.zeros(0, np.float32) for _ in sources]
        for number, source in enumerate(sources):
            if source.kind == SCREENS and source.greys[0]:
                self._backgrounds[number] = np.full(source.size, source.greys[0])
        self._background = _as_a_sample(self._backgrounds)
        self._first = sources[0].slot

    def listed(self, values: Mapping[Slot, Tensor], pool: ThreadPool) -> tuple[Inputs, Inputs]:
        """The background and the batch. The kernels list the encoded sources by themselves."""
        inputs, samples = _NOTHING, len(values[self._first])
        if self._encoded:
            inputs = inputs._replace(encoded=np.ascontiguousarray(values[self._encoded[0]].numpy()))
            if not are_spans(inputs.encoded):
                raise NotPlannedError("its inputs are not Pong's")
        if not self._searched:
            return self._background, inputs

        backgrounds, places, differences = self._backgrounds.copy(), list[Array](), []
        starts = np.zeros((len(backgrounds), samples + 1), np.int64)
        for number, source in self._searched.items():
            background, own_starts, own_places, own = _search(source, values, samples, pool)
            backgrounds[number], starts[number] = background, own_starts + sum(map(len, places))
            places.append(own_places)
            differences.append(own - background[own_places])
        lists = np.concatenate(places), np.concatenate(differences)
        return _as_a_sample(backgrounds), Inputs(inputs.encoded, starts, *lists, False)


def _search(
    source: Source, values: Mapping[Slot, Tensor], samples: int, pool: ThreadPool
) -> tuple[Array, Array, Array, Array]:
    """What `search` finds, after the source's function."""
    batch = values[source.slot]
    if batch.requires_grad and torch.is_grad_enabled():
        raise NotPlannedError("the gradient of its screens is wanted")
    if len(batch) != samples or batch.numel() != samples * source.size:
        raise NotPlannedError("the path that it takes depends on its data")
    numbers = np.ascontiguousarray(batch.numpy(force=True)).reshape(samples, -1)
    most = source.size if source.size < SMALLEST_SCREEN else int(source.size * FULLEST_SHARE)
    if (found := search(numbers, most, pool)) is None:
        raise NotPlannedError("too many of its screens' pixels differ from their background")
    background, starts, places, own = found
    background, own = (source.function(torch.from_numpy(x)).numpy() for x in (background, own))
    if not np.isfinite(background).all():
        raise NotPlannedError("it makes its screens' background infinite")
    return background, starts, places, own


def _as_a_sample(backgrounds: Sequence[Array]) -> Inputs:
    ends = np.cumsum([0, *map(len, backgrounds)])
    places = np.concatenate([np.arange(len(one), dtype=np.int32) for one in backgrounds])
    starts = np.column_stack([ends[:-1], ends[1:]])
    return Inputs(_NOTHING.encoded, starts, places, np.concatenate(backgrounds), True)
