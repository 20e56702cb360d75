"""What a passed trial speaks for, and the cache that remembers it from one run to the next.

The cache holds one small JSON file for each proof. Any trouble with it only costs another trial.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import platform
import sys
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

KEPT_PROOFS = 1000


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
        root = os.environ.get("PATTA_CACHE_DIR") or platformdirs.user_cache_dir("patta", False)
        self.folder = Path(root).expanduser().absolute() / "trials"
        content = [hashlib.sha256(part).hexdigest() for part in (saved.content, saved.weights)]
        self.key = content, saved.program.output_count, _software(settings), _processor(settings)

    def read(self, candidate: Candidate, shapes: Shapes | None = None) -> Proof | None:
        path = self._path(candidate, shapes)
        try:
            checksum, text = path.read_text("utf-8").split("\n")
        except (OSError, ValueError):
            return None
        if checksum != _digest(path.name + text):
            return None
        covered, ranges, refusal = json.loads(text)
        return Proof(tuple(map(tuple, covered)), ranges, refusal)

    @contextmanager
    def recording(
        self, candidate: Candidate, proof: Proof, shapes: Shapes | None = None
    ) -> Iterator[None]:
        """Remember how the trial in this block ends."""
        path = self._path(candidate, shapes)
        try:
            yield
        except Mishap:
            with suppress(OSError):  # An earlier proof is now in doubt.
                path.unlink()
            raise
        except Failure as failure:
            self._write(path, proof._replace(refusal=str(failure)))
            raise
        self._write(path, proof)

    def _write(self, path: Path, proof: Proof) -> None:
        """The checksum also tells a file that two processes wrote at once."""
        text = json.dumps(proof)
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path.write_text(f"{_digest(path.name + text)}\n{text}", "utf-8")
            paths = list(self.folder.glob("*.proof"))
            if len(paths) > KEPT_PROOFS:
                for old in sorted(paths, key=os.path.getmtime)[: len(paths) // 2]:
                    old.unlink()

    def _path(self, candidate: Candidate, shapes: Shapes | None) -> Path:
        return self.folder / f"{_digest(repr((self.key, candidate, shapes)))}.proof"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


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
