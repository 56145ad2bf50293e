"""The threads that one fit shares."""

from concurrent.futures import CancelledError
from threading import Barrier, Event, get_ident

import pytest

from tmlepy.errors import collecting, warn
from tmlepy.parallel import Resources, threads

TWO = Resources(n_jobs=2)
# Reached only if a test is about to fail.
TIMEOUT = 20


def test_nested_jobs_come_back_in_order():
    with threads(TWO, 1) as pool:
        found = pool.map(lambda i: pool.map(lambda j: (i, j), range(5)), range(4))
    assert found == [[(i, j) for j in range(5)] for i in range(4)]


def test_a_thread_that_waits_for_a_job_helps_with_its_parts():
    both, owner = Barrier(2, timeout=TIMEOUT), get_ident()

    def job(_):
        both.wait()
        if get_ident() != owner:  # Its parts end only if they run side by side.
            pool.map(lambda _: both.wait(), range(2))
        warn("seen")

    with collecting() as warnings, threads(TWO, 1) as pool:
        pool.map(job, range(2))
    assert warnings == ["seen", "seen"]


def test_the_first_error_is_raised():
    with threads(TWO, 1) as pool, pytest.raises(ValueError, match="'b'"):
        pool.map(int, ["1", "b", "c"])


def test_an_interruption_stops_the_other_thread():
    both, owner, cancelled = Barrier(2, timeout=TIMEOUT), get_ident(), Event()

    def job(_):
        both.wait()
        if get_ident() == owner:
            raise KeyboardInterrupt
        try:
            for _ in range(100 * TIMEOUT):
                pool.checkpoint()
                cancelled.wait(0.01)
        except CancelledError:
            cancelled.set()

    with pytest.raises(KeyboardInterrupt), threads(TWO, 1) as pool:
        pool.map(job, range(2))
    assert cancelled.is_set()
