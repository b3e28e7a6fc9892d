"""BLAS's number of threads is the whole process's, and must end as it began."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from minigrad.cores import blas_on_one_core


def threads():
    return [each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()]


@pytest.fixture
def before():
    if min(found := threads(), default=1) == 1:
        pytest.skip("BLAS has one thread anyway")
    return found


def test_any_thread_can_limit_blas(before):
    def limited():
        with blas_on_one_core():
            return min(threads())

    with ThreadPoolExecutor(1) as other:
        assert [limited(), other.submit(limited).result(), limited()] == [1, 1, 1]
    assert threads() == before


def test_limits_that_overlap_leave_nothing_behind(before):
    ours, theirs = blas_on_one_core(), blas_on_one_core()
    with ThreadPoolExecutor(1) as other:
        with ours:
            other.submit(theirs.__enter__).result()
        other.submit(theirs.__exit__, None, None, None).result()
    assert threads() == before
