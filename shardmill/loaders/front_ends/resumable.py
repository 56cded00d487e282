"""The methods that the torch and Paddle front ends add to their frameworks' loaders."""

import json
from collections.abc import Mapping
from typing import Any

from shardmill.loaders.front_ends.sampled import Framework, SampledEpochs
from shardmill.loaders.ranks import find_group
from shardmill.loaders.states import damaged_state


class Resumable:
    """`state_dict`, `load_state_dict` and `stats` for a subclass of a framework's loader."""

    _epochs: SampledEpochs

    def _framework(self) -> Framework:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Return the batches taken so far and the sampler's random state, as a dict for JSON."""
        state, group = self._epochs.state_dict(self._framework()), find_group()
        if group.size > 1:
            # torch.distributed.checkpoint takes each value from any one of the ranks that have its
            # key. So each rank also saves its whole state as one value, under a key of its own.
            state["ranks"] = {str(group.rank): json.dumps(state)}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue from a `state_dict()`.

        Raises:
            UsageError: The state is damaged, or was saved with other data, batches or sampler.
        """
        self._epochs.load_state_dict(self._framework(), _this_ranks(state))

    def stats(self) -> dict[str, float]:
        """Return timings as `Loader.stats` does. A user's `__getitem__` counts as reading."""
        return self._epochs.prefetcher.stats.summary()


def _this_ranks(state: Any) -> Any:
    """Prefer the state that this rank saved. Another rank's works for a distributed sampler."""
    if not isinstance(state, Mapping) or "ranks" not in state:
        return state
    try:
        own = state["ranks"].get(str(find_group().rank))
        return json.loads(own) if own else {k: v for k, v in state.items() if k != "ranks"}
    except (AttributeError, TypeError, ValueError) as error:
        raise damaged_state("ranks") from error
