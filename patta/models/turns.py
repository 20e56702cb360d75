"""Locks that a fork waits for, as its child would inherit them taken, and a model in mid-call."""

from __future__ import annotations

import itertools
import os
import threading
from weakref import WeakValueDictionary

_numbers = itertools.count()
_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_forking = threading.RLock()
_held: dict[int, threading.RLock] = {}


def new_lock() -> threading.RLock:
    """A thread that takes several of these must take the older first."""
    lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _take_all() -> None:
    _forking.acquire()
    while waiting := sorted(_locks.copy().keys() - _held.keys()):
        if (lock := _locks.get(waiting[0])) is not None:
            lock.acquire()
            _held[waiting[0]] = lock


def _release_all() -> None:
    while _held:
        _held.popitem()[1].release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
