import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.serving.shared_lock import SharedLock

PATIENCE_SECONDS = 30


def test_readers_hold_the_lock_together():
    lock, all_inside = SharedLock(), threading.Barrier(3, timeout=PATIENCE_SECONDS)

    def read(_):
        with lock.reading():
            return all_inside.wait()

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(read, range(3))) == [0, 1, 2]


def test_a_stream_of_readers_neither_sees_half_a_change_nor_holds_writers_off():
    lock, pair, is_over = SharedLock(), [0, 0], threading.Event()

    def read():
        differences = set()
        while not is_over.is_set():
            with lock.reading():
                first = pair[0]
                time.sleep(0.001)  # so that the readers overlap, and the lock is never free by chance
                differences.add(first - pair[1])
        return differences

    def write():
        for _ in range(20):
            with lock.writing():
                pair[0] = count = pair[0] + 1
                time.sleep(0.001)
                pair[1] = count
            time.sleep(0.001)

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        try:
            for writer in [pool.submit(write) for _ in range(2)]:
                writer.result(PATIENCE_SECONDS)
        finally:
            is_over.set()
    assert pair == [40, 40]
    assert set().union(*(reader.result() for reader in readers)) == {0}


@pytest.mark.parametrize("use", [SharedLock.reading, SharedLock.writing])
def test_an_error_leaves_the_lock_free(use):
    lock, is_written = SharedLock(), threading.Event()
    with pytest.raises(ZeroDivisionError), use(lock):
        raise ZeroDivisionError

    def write():
        with lock.writing():
            is_written.set()

    threading.Thread(target=write, daemon=True).start()
    assert is_written.wait(PATIENCE_SECONDS)
