"""Threads for a plugin's handlers. All are daemons, so that a hung handler cannot keep the process alive."""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future


class Threads:
    """Runs each task at once on an idle thread or a new one, up to a limit; further tasks wait their turn."""

    def __init__(self, limit: int) -> None:
        self._unstarted = limit
        self._idle = threading.Semaphore(0)
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue(maxsize=4096)

    def submit(self, task: Callable[[], None]) -> None:
        """Raises `queue.Full` if every thread is stuck and many tasks wait already."""
        self._tasks.put_nowait(task)
        if not self._idle.acquire(blocking=False) and self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._work, name="hookwire-handler", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._tasks.get()()
            self._idle.release()


class Loop:
    """One event loop for all async handlers, so that they can share clients and locks."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="hookwire-loop", daemon=True).start()

    def submit(self, task: Coroutine[object, None, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(task, self._loop)
