"""Training beside other threads and processes, and saving to a disk that fills up."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from fit_cases import both_ways, network, numbers, same, train

import minigrad as mg


def seeded_run(jit, seed):
    train(model := network(seed, dropout=0.2), jit=jit)
    return numbers(model).tolist()


@both_ways
def test_eight_threads_train_as_each_would_alone(jit):
    run = partial(seeded_run, jit)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [run(seed) for seed in range(8)]


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
@both_ways
def test_a_child_process_trains_as_its_parent_does(method, jit):
    expected = seeded_run(jit, 0)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(seeded_run, (jit, 0)).get(60) == expected


def test_a_save_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "model"
    mg.save(path, network())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            mg.save(path, network(sizes=(1000, 3)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    mg.load(path, model := network(1))
    assert same(model, network()) and list(tmp_path.iterdir()) == [path]
