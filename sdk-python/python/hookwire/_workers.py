"""The threads on which a plugin's handlers run.

Every thread is a daemon, so that a hung handler cannot keep the process alive. That is
why `concurrent.futures.ThreadPoolExecutor` is not used: Python joins its threads at
exit. Its queue is also unbounded.
"""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

MAX_QUEUED_TASKS = 4096


class ThreadPool:
    """Runs each task on an idle thread, or on a new one while the limit allows.

    Further tasks wait in the order of their submission. Threads never end. Only one
    thread at a time may call `submit`, and a task must not raise.
    """

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._thread_count = 0
        self._idle_threads = threading.Semaphore(0)
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue(MAX_QUEUED_TASKS)

    def submit(self, task: Callable[[], None]) -> None:
        """Queues a task, or raises `queue.Full` if too many are waiting already."""
        self._tasks.put_nowait(task)
        # Taking a permit reserves an idle thread, so that two tasks in quick
        # succession do not both count on the same one.
        if self._idle_threads.acquire(blocking=False):
            return
        if self._thread_count < self._max_threads:
            self._thread_count += 1
            thread = threading.Thread(
                target=self._run_tasks, name="hookwire-handler", daemon=True
            )
            thread.start()

    def _run_tasks(self) -> None:
        while True:
            task = self._tasks.get()
            task()
            # An idle thread must not keep the last event's payload in memory.
            del task
            self._idle_threads.release()


class EventLoopThread:
    """One event loop for all async handlers, so they can share clients and locks."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(
            target=self._loop.run_forever, name="hookwire-loop", daemon=True
        )
        thread.start()

    def submit(self, coroutine: Coroutine[object, None, T]) -> Future[T]:
        """Starts a coroutine from any thread. Cancelling the future cancels it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
