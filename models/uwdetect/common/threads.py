"""Work beside the network. OpenCV releases Python's lock, so threads are enough."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def ahead[In, Out](
    work: Callable[[In], Out], items: Iterable[In], threads: int
) -> Generator[Out, None, None]:
    """`map(work, items)`, in order, with at most two items a thread under way or waiting."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Behind:
    """Does jobs in threads. Its caller waits if they fall behind, and gets their exceptions."""

    def __init__(self, threads: int) -> None:
        self._pool, self._limit = ThreadPoolExecutor(threads), 2 * threads
        self._pending: deque[Future[object]] = deque()

    def do(self, job: Callable[..., object], *arguments: object) -> None:
        self._pending.append(self._pool.submit(job, *arguments))
        if len(self._pending) > self._limit:
            self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown()
        while self._pending:
            self._pending.popleft().result()
