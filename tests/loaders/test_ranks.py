"""Finding the rank, and never giving every process all the data."""

import pytest

from shardmill import UsageError
from shardmill.loaders import Loader
from tests.support.datasets import plain


@pytest.fixture
def launch(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize("variables", [{"RANK": 1}, {"NODE_RANK": 0, "LOCAL_RANK": 1}], ids=str)
def test_a_loader_built_before_the_launch_is_the_same_as_one_built_after(launch, variables):
    early = Loader(range(12), 2, shuffle=True)
    next(iter(early))  # A peek, as people take before they call fit.
    expected = Loader(range(12), 2, shuffle=True, rank=1, world_size=2)
    launch(WORLD_SIZE=2, **variables)
    assert len(early) == 3
    assert plain(list(early)) == plain(list(expected))
    assert early.state_dict() == expected.state_dict()


def test_a_state_loaded_before_the_launch_resumes_on_the_ranks(launch):
    saved, resumed = Loader(range(12), 4), Loader(range(12), 2)
    next(iter(saved))
    resumed.load_state_dict(saved.state_dict())
    launch(WORLD_SIZE=2, RANK=1)
    assert plain(list(resumed)) == [[6, 7], [10, 11]]


@pytest.mark.parametrize("given", [{"world_size": 1}, {"rank": 0, "world_size": 1}], ids=str)
def test_a_given_world_size_holds(launch, given):
    loader = Loader(range(4), 4, **given)
    launch(WORLD_SIZE=2, RANK=1)
    assert plain(list(loader)) == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    "variables",
    [
        {"WORLD_SIZE": 2},
        {"WORLD_SIZE": 2, "NODE_RANK": 1, "LOCAL_RANK": 0},
        {"SLURM_STEP_NUM_TASKS": 2},
        {"OMPI_COMM_WORLD_SIZE": 2},
        {"PMI_SIZE": 2},
        {"PADDLE_TRAINERS_NUM": 2},
    ],
    ids=",".join,
)
def test_several_processes_without_a_rank_are_refused_when_a_loop_starts(launch, variables):
    launch(**variables)
    loader = Loader(range(4), 2)
    for start in (iter, Loader.repeat, lambda loader: loader.indices(0)):
        with pytest.raises(UsageError, match=f"{next(iter(variables))} shows 2 .*world_size=1"):
            start(loader)
    assert plain(list(Loader(range(4), 4, world_size=1))) == [[0, 1, 2, 3]]
    assert plain(list(Loader(range(4), 2, rank=1, world_size=2))) == [[2, 3]]
