"""Work that goes on beside the user's calls, and that neither a fork nor an exit may cut in two."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable
from weakref import WeakSet, WeakValueDictionary

from . import Predictor
from .sandbox import SANDBOX

_THREAD_NAME = "patta-compile"
_MAX_SETTLING_SECONDS = 0.5
_exiting = threading.Event()


class Worker:
    """Does one job at a time. A job may take only those locks that are newer than its worker."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()
        self.thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    def start(self, job: Callable[[], None]) -> None:
        def work() -> None:
            with self.lock:
                if not _exiting.is_set():
                    job()

        self.thread = threading.Thread(target=work, name=_THREAD_NAME, daemon=True)
        with suppress(RuntimeError):  # Python is exiting, or has no thread to spare.
            self.thread.start()


def _threads() -> list[threading.Thread]:
    return [x for x in threading.enumerate() if x.name == _THREAD_NAME and x.is_alive()]


def wait() -> None:
    """Wait until the jobs that have been started are done."""
    for thread in _threads():
        thread.join()


@atexit.register
def _end_jobs() -> None:
    """Python would abort if it ended while a thread is in OpenVINO. A trial is not waited for."""
    _exiting.set()
    for thread in _threads():
        while thread.is_alive():
            SANDBOX.interrupt()
            thread.join(0.02)


# A fork waits for these locks, or its child would inherit them taken, and a model in mid-call.
_numbers = itertools.count()
_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_forking = threading.RLock()
_held: dict[int, threading.RLock] = {}


def fork_safe_lock() -> threading.RLock:
    """A thread that takes several of these must take the older first."""
    lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _take_all_locks() -> None:
    _forking.acquire()
    while waiting := sorted(_locks.copy().keys() - _held.keys()):
        if (lock := _locks.get(waiting[0])) is not None:
            lock.acquire()
            _held[waiting[0]] = lock
    # After a call, OpenVINO's threads take locks of their own on their way to sleep.
    deadline = time.monotonic() + _MAX_SETTLING_SECONDS
    while _predictors and _is_a_native_thread_awake() and time.monotonic() < deadline:
        time.sleep(0.002)


def _is_a_native_thread_awake() -> bool:
    """Among those that Python did not start. Only Linux tells."""
    own = {str(thread.native_id) for thread in threading.enumerate()}
    for stat in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            state = stat.read_bytes().rpartition(b") ")[2][:1]
            if state == b"R" and stat.parent.name not in own:
                return True
    return False


def _release_all_locks() -> None:
    while _held:
        _held.popitem()[1].release()
    _forking.release()


_predictors: WeakSet[Predictor] = WeakSet()


def fork_safe_predictor(predictor: Predictor) -> Predictor:
    """A fork's child never frees it, as waiting for the parent's threads would abort the child."""
    _predictors.add(predictor)
    return predictor


def _keep_predictors() -> None:
    # A reference that nothing owns outlasts even Python's own clean-up at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_predictors)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_predictors)
    os.register_at_fork(
        before=_take_all_locks,
        after_in_parent=_release_all_locks,
        after_in_child=_release_all_locks,
    )
