"""Holds copies of predictions that are read many times."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

IN_MEMORY = 256 * 2**20  # Bytes, beyond which the rest goes to disk.

Item = TypeVar("Item")


class Shelf(Generic[Item]):
    """`file` is a temporary file of our own, so its pickles are too. Arrays come back read-only."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size, self._on_disk = file, 0, 0
        self._in_memory: list[tuple[bytes, list[bytes]]] = []

    def add(self, item: Item) -> None:
        # With the arrays' bytes kept apart, reading an item copies none of them.
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(item, 5, buffer_callback=buffers.append)
        contents = [buffer.raw().tobytes() for buffer in buffers]
        self.size += len(outline) + sum(map(len, contents))
        if self.size <= IN_MEMORY:
            self._in_memory.append((outline, contents))
        else:
            pickle.dump((outline, contents), self.file)
            self._on_disk += 1

    def __iter__(self) -> Iterator[Item]:
        self.file.seek(0)
        on_disk = (pickle.load(self.file) for _ in range(self._on_disk))
        for stored in (self._in_memory, on_disk):
            yield from (pickle.loads(outline, buffers=contents) for outline, contents in stored)
