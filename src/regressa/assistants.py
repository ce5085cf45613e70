"""Threads that stay for one public call.

A new thread for each sweep would take another of the allocator's arenas, and fill it with a tile's temporary arrays.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Assistant:
    def __init__(self) -> None:
        """Raises RuntimeError if the system allows no more threads."""
        self._tasks: SimpleQueue[Callable[[], bool] | None] = SimpleQueue()
        self._free, self._staying = threading.Event(), True
        self.thread = threading.Thread(target=self._serve, name="regressa", daemon=True)
        self.thread.start()

    def give(self, task: Callable[[], bool]) -> None:
        """The task says whether to stay for another."""
        self._free.clear()
        self._tasks.put(task)

    def wait(self, seconds: float | None) -> bool:
        """Whether it is free for another task."""
        if self.thread is threading.current_thread() or not self.thread.is_alive():
            return False
        return self._free.wait(seconds) and self._staying

    def dismiss(self) -> None:
        self._tasks.put(None)

    def _serve(self) -> None:
        while self._staying and (task := self._tasks.get()):
            self._staying = False
            try:
                self._staying = task()
            finally:
                del task
                self._free.set()


class _Idle(threading.local):
    def __init__(self) -> None:
        self.assistants: list[Assistant] = []


_idle = _Idle()


def engage() -> Assistant:
    while _idle.assistants:
        if (assistant := _idle.assistants.pop()).thread.is_alive():  # none is, after a fork
            return assistant
    return Assistant()


def keep(assistant: Assistant) -> None:
    _idle.assistants.append(assistant)


def dismiss_idle() -> None:
    while _idle.assistants:
        assistant = _idle.assistants.pop()
        assistant.dismiss()
        assistant.thread.join()
