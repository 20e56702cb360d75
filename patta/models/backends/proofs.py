"""What a passed trial speaks for, and the cache that remembers it from one run to the next.

The cache holds each proof as JSON, and the models that OpenVINO compiled for them. Any trouble with
it only costs another trial or another compile.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import platform
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Optional

import numpy as np
import platformdirs

from ...arrays.compat import paddle
from ...support.version import __version__
from ..files import SavedModel
from ..graph import Shape
from .candidates import OPENVINO_MODULE, Candidate, candidates_for
from .sandbox import Failure, Mishap
from .settings import Settings
from .trials import Shapes, Trial, fits

# For each input, the power of two above its largest value. It is None but for an image that is lit.
Levels = Sequence[Optional[int]]

# A trial speaks for images of so many levels below its own and above it.
_LEVELS_BELOW, _LEVELS_ABOVE = 10, 3
_OVERFLOW = 2.0**63  # Its square is infinite in float32. Some rasters mark a gap with such a value.

# Past either limit, the files that were used longest ago are deleted.
KEPT_FILES = 1000
KEPT_BYTES = 2**29
_OWN_FILE = re.compile(r"[0-9a-f]{32,}\.(proof|model)")  # The folder may hold others' files too.
_LARGEST_FILE = KEPT_BYTES // 2


def levels_of(inputs: Sequence[np.ndarray]) -> Levels | None:
    """None if an input is empty or holds a value that is not finite, as no trial does."""
    levels = []
    for x in inputs:
        if not x.size:
            return None
        peak = max(float(x.max()), -float(x.min())) if x.dtype.kind in "fiu" else 0
        if not peak < _OVERFLOW:
            return None
        levels.append(math.frexp(peak)[1] if peak and x.ndim > 2 else None)
    return levels


class Proof(NamedTuple):
    """The calls that a back end was tried for."""

    shapes: Sequence[Shape]
    ranges: Sequence[tuple[int, int]]  # The lowest and the highest level of each input.
    refusal: str = ""  # Why the back end could not be built, if so.

    @classmethod
    def of(
        cls, shapes: Sequence[Shape], trials: Sequence[Trial], earlier: Proof | None = None
    ) -> Proof:
        ranges = []
        for index, images in enumerate(zip(*(trial.inputs for trial in trials))):
            tried = [level for level in levels_of(images) or () if level is not None] or [0]
            ends = [min(tried) - _LEVELS_BELOW, max(tried) + _LEVELS_ABOVE]
            if earlier and earlier.shapes == tuple(shapes):
                ends += earlier.ranges[index]
            ranges.append((min(ends), max(ends)))
        return cls(tuple(shapes), ranges)

    def reaches(self, levels: Levels) -> bool:
        return all(x is None or low <= x <= high for x, (low, high) in zip(levels, self.ranges))

    def covers(self, shapes: Shapes, levels: Levels) -> bool:
        return fits(self.shapes, shapes) and self.reaches(levels)


class ProofCache:
    """One model's proofs: one for each candidate, and one for each of its fixed shapes."""

    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self.folder = _folder()
        content = [hashlib.sha256(part).hexdigest() for part in (saved.content, saved.weights)]
        self.key = content, saved.program.output_count, _software(settings), _processor(settings)

    def read(self, candidate: Candidate, shapes: Shapes | None = None) -> Proof | None:
        """The proof of the general predictor, or of the one for these shapes."""
        if content := _read(self._path(candidate, shapes, ".proof")):
            covered, ranges, refusal = json.loads(content)
            return Proof(tuple(map(tuple, covered)), ranges, refusal)
        return None

    @contextmanager
    def recording(
        self, candidate: Candidate, proof: Proof, shapes: Shapes | None = None
    ) -> Iterator[None]:
        """Remember how the trial in this block ends."""
        path = self._path(candidate, shapes, ".proof")
        try:
            yield
        except Mishap:
            with suppress(OSError):  # An earlier proof is now in doubt.
                path.unlink()
            raise
        except Failure as failure:
            _write(path, json.dumps(proof._replace(refusal=str(failure))).encode())
            raise
        _write(path, json.dumps(proof).encode())

    def read_compiled(self, candidate: Candidate, shapes: Sequence[Shape]) -> bytes:
        return _read(self._path(candidate, shapes, ".model"))

    def write_compiled(self, candidate: Candidate, shapes: Sequence[Shape], model: bytes) -> None:
        if 0 < len(model) <= _LARGEST_FILE:
            _write(self._path(candidate, shapes, ".model"), model)

    def _path(self, candidate: Candidate, shapes: Sequence[Shape] | None, suffix: str) -> Path:
        key = repr((self.key, candidate, shapes)).encode()
        return self.folder / (hashlib.sha256(key).hexdigest()[:32] + suffix)


def _folder() -> Path:
    with suppress(KeyError, OSError, RuntimeError):  # A user in a container may have no home.
        root = os.environ.get("PATTA_CACHE_DIR") or platformdirs.user_cache_dir("patta", False)
        return Path(root).expanduser().absolute() / "trials"
    return Path(os.devnull)  # Nothing can be read or written under it.


def _checksum(path: Path, content: bytes) -> bytes:
    """It tells a file that was damaged, or that two processes wrote at once."""
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4, "big")


def _read(path: Path) -> bytes:
    """Empty if the file is missing or damaged."""
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(4), file.read()
    except OSError:
        return b""
    with suppress(OSError):
        os.utime(path)
    return content if checksum == _checksum(path, content) else b""


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines([_checksum(path, content), content])
        files = [x for x in os.scandir(path.parent) if _OWN_FILE.fullmatch(x.name)]
        files.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
        totals = itertools.accumulate(entry.stat().st_size for entry in files)
        for count, (entry, total) in enumerate(zip(files, totals)):
            if count >= KEPT_FILES or total > KEPT_BYTES:
                os.unlink(entry)


def _software(settings: Settings) -> list[object]:
    # A checkout changes between releases, so the back ends' own files count as well.
    sizes = sorted(file.stat().st_size for file in Path(__file__).parent.rglob("*.py"))
    versions = [__version__, sizes, paddle.__version__, paddle.version.commit, np.__version__]
    if any(candidate.backend == "openvino" for candidate in candidates_for(settings)):
        with suppress(ImportError, OSError):
            import_module(OPENVINO_MODULE)
            versions.append(sys.modules["openvino"].__version__)
    return versions


def _processor(settings: Settings) -> list[str]:
    """Back ends choose their kernels by it, and several machines may share a home folder."""
    if settings.gpu is not None:
        cuda = paddle.version.cuda(), paddle.version.cudnn()
        return [paddle.device.cuda.get_device_name(settings.gpu), *cuda]
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:
            first = itertools.takewhile(str.strip, lines)
            return [x for x in first if x.startswith(("model", "flags", "Features", "CPU "))]
    except OSError:
        return [platform.machine(), platform.processor(), platform.node()]
