"""Tries a back end in another process, where a crash or a hang harms nothing.

One process serves all trials, and ends when it has been idle for a while. It is started afresh
rather than forked, as the back ends' thread pools do not survive a fork everywhere.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import pickle
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

import numpy as np

from . import Factory, first_line

IDLE_SECONDS = 20
_IDLE_STATUS = 75  # The exit status of a process that had no job for so long.

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve(sys.argv[1])"
_GREETING = b"patta's replies follow\n"  # What Python prints as it starts comes before this.


class Failure(Exception):
    """A back end cannot run a model."""


class Mishap(Failure):
    """A failure that other images or a quieter machine may not repeat, so it is not remembered."""


class Reply(NamedTuple):
    outputs: list[list[np.ndarray]]  # For each call.
    compiled: bytes  # What another process can load the predictor from, if anything.


class _Sandbox:
    def __init__(self) -> None:
        self.process: Popen[bytes] | None = None
        self.has_greeted = False
        self.lock = threading.RLock()

    def start(self, module: str) -> Popen[bytes]:
        """A new process imports the module while this one prepares the trials."""
        with self.lock:
            if self.process is not None and self.process.poll() is not None:
                self.stop()
            if self.process is None:
                command = [sys.executable, "-c", _PROGRAM, module, *map(str, sys.path)]
                try:
                    if getattr(sys, "frozen", False):  # There the executable is the application.
                        raise OSError("A frozen application cannot start Python.")
                    self.process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
                    self.has_greeted = False
                except OSError as error:
                    raise Mishap(f"No process could be started to try it: {error}") from error
            return self.process

    def stop(self) -> None:
        with self.lock:
            process, self.process = self.process, None
            if process is not None:
                process.kill()
                with suppress(OSError), process:  # This closes its pipes and waits for it.
                    pass

    def interrupt(self) -> None:
        """End the job that another thread is waiting for."""
        if (process := self.process) is not None:
            process.kill()

    def run(
        self, factory: Factory, calls: Sequence[list[np.ndarray]], count: int, patience: float
    ) -> Reply:
        """Build a predictor there, and give its first `count` outputs for each call.

        The process is ended after `patience` seconds.
        """
        with self.lock:
            process = self.start(__name__)
            assert process.stdin
            assert process.stdout
            try:
                job = factory, calls, count, patience
                if not self.has_greeted:
                    self.has_greeted = any(line.endswith(_GREETING) for line in process.stdout)
                pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                reply = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                if process.wait() == _IDLE_STATUS:  # It ended just as the job came.
                    return self.run(*job)
                reply = Mishap(f"It crashed or hung, with exit status {process.returncode}.")
            except BaseException:  # After an interruption, the next reply would be a stale one.
                self.stop()
                raise
        if isinstance(reply, Failure):
            raise reply
        return reply


SANDBOX = _Sandbox()
atexit.register(SANDBOX.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SANDBOX.__init__)  # type: ignore[misc]


def serve(module: str) -> None:
    """The sandbox's own loop. What the back ends print must not mix with the replies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(_GREETING)
    replies.flush()
    with suppress(ImportError):
        import_module(module)
    while True:
        idle = threading.Timer(IDLE_SECONDS, os._exit, [_IDLE_STATUS])
        idle.start()
        if not sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            os._exit(0)
        idle.cancel()
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _answer(
    factory: Factory, calls: Sequence[list[np.ndarray]], count: int, patience: float
) -> Reply | Failure:
    faulthandler.dump_traceback_later(patience, exit=True)  # It works without the GIL.
    try:
        return run_here(factory, calls, count)
    except Failure as failure:
        return failure
    finally:
        faulthandler.cancel_dump_traceback_later()


def run_here(factory: Factory, calls: Sequence[list[np.ndarray]], count: int) -> Reply:
    predictor = None
    try:
        predictor = factory()
        outputs = [predictor(inputs, count) for inputs in calls]
        return Reply(outputs, getattr(predictor, "compiled", b""))
    except Exception as error:
        reason = first_line(error)
        lacks_room = isinstance(error, (MemoryError, OSError)) or "alloc" in reason
        if predictor is None and not lacks_room:
            raise Failure(reason) from error
        raise Mishap(reason) from error
