"""Finds and checks a saved model's files. Paddle would load damaged ones and return garbage."""

from __future__ import annotations

import io
import math
import os
import pickle
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
from google.protobuf.message import DecodeError

from ..arrays import compat
from ..support.atomic import scratch_folder
from .programs import DTYPES, JsonProgram, PdmodelProgram, Program, proto

PROGRAM_SUFFIXES = (".json", ".pdmodel") if compat.PADDLE_3 else (".pdmodel", ".json")
WEIGHTS_SUFFIX = ".pdiparams"
NOTES_SUFFIX = WEIGHTS_SUFFIX + ".info"
SUFFIXES = (*PROGRAM_SUFFIXES, WEIGHTS_SUFFIX, NOTES_SUFFIX)


@dataclass(frozen=True)
class SavedModel:
    """A checked copy in memory, so that what later happens to the files does not matter."""

    path: Path  # Of the program.
    program: Program = field(repr=False)
    weights: bytes = field(repr=False)
    notes: bytes = field(default=b"", repr=False)  # Which weights train; only Paddle 2 asks.

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SavedModel:
        found = find_program(path)
        if found.suffix == ".json" and not compat.PADDLE_3:
            raise ValueError(
                f"{found} is in Paddle 3's format, which Paddle {compat.paddle.__version__} cannot "
                "read. Upgrade Paddle, or save the model as a .pdmodel."
            )
        program = _parse(found)
        return cls(found, program, _read_weights(found, program), _read_notes(found, program))

    @property
    def content(self) -> bytes:
        return self.program.content

    @property
    def is_json(self) -> bool:
        return self.path.suffix == ".json"

    def parameters(self) -> dict[str, np.ndarray]:
        """The weights by name, as views of the file's bytes."""
        return dict(zip(sorted(self.program.parameters), _stored_tensors(self.weights)))

    def with_parameters(self, values: Mapping[str, compat.paddle.Tensor]) -> SavedModel:
        """The same program with these weights in place of its own, where it has those names."""
        content = bytearray(self.weights)
        for name, stored in zip(sorted(self.program.parameters), _stored_tensors(content)):
            if name in values:
                if tuple(values[name].shape) != stored.shape:
                    raise ValueError(f"{name} no longer has the shape {list(stored.shape)}.")
                stored[...] = values[name].numpy()
        return replace(self, weights=bytes(content))

    def jit_layer(self) -> compat.paddle.nn.Layer:
        with self.on_disk() as prefix:
            if compat.PADDLE_3 and isinstance(self.program, PdmodelProgram):
                try:
                    self.program.write_as_json(Path(prefix + ".json"))
                except ValueError as error:
                    raise ValueError(
                        f'Paddle 3 cannot convert {self.path} for the back end "jit". Use "auto".'
                    ) from error
                Path(prefix + ".pdmodel").unlink()
            if self.notes:
                Path(prefix + NOTES_SUFFIX).write_bytes(self.notes)
            layer = compat.paddle.jit.load(prefix)
        compat.set_training(layer, False)
        return layer

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """The prefix of a short-lived copy, for Paddle to load."""
        with scratch_folder() as folder:
            Path(folder, "model" + self.path.suffix).write_bytes(self.content)
            if self.weights:
                Path(folder, "model" + WEIGHTS_SUFFIX).write_bytes(self.weights)
            yield os.path.join(folder, "model")


def prefix_of(path: str | os.PathLike[str]) -> str:
    """A path without the suffix of a model's file. Other dots are part of the name."""
    text = os.path.expanduser(path)
    return next((text.removesuffix(end) for end in SUFFIXES if text.endswith(end)), text)


def find_program(path: str | os.PathLike[str]) -> Path:
    """The program that a prefix, a folder or one of a model's files stands for."""
    given = Path(path).expanduser()
    if given.suffix in PROGRAM_SUFFIXES and given.is_file():
        return given
    for suffix in PROGRAM_SUFFIXES:
        if (program := Path(prefix_of(given) + suffix)).is_file():
            return program
    if not given.is_dir():
        _refuse_paddle_1(given.parent, given.name)
        is_state = given.suffix == ".pdparams" or Path(f"{given}.pdparams").is_file()
        hint = " A .pdparams file holds weights only: save the Layer with paddle.jit.save."
        raise FileNotFoundError(
            f"There is no saved model at {path}: neither {prefix_of(given)}.json nor "
            f"{prefix_of(given)}.pdmodel exists.{hint if is_state else ''}"
        )
    prefixes = sorted({prefix_of(file) for file in given.iterdir() if _is_model_file(file)})
    if not prefixes:
        _refuse_paddle_1(given)
        inner = sorted({str(file.parent) for file in given.glob(f"*/*{WEIGHTS_SUFFIX}")})
        hint = f" Did you mean one of {inner}?" if inner else ""
        raise FileNotFoundError(f"{path} holds no saved model (.json or .pdmodel).{hint}")
    if len(prefixes) > 1:
        raise ValueError(f"The folder {path} holds several models. Name one of {prefixes}.")
    return find_program(prefixes[0] + WEIGHTS_SUFFIX)


def _refuse_paddle_1(folder: Path, name: str = "__model__") -> None:
    """Raise if a folder, or the file in it that was named, is a model in Paddle 1's layout."""
    files = sorted(file.name for file in folder.glob("*") if file.is_file())
    if "__model__" not in files or name not in files:
        return
    if "__params__" in files:
        remedy = "Rename __model__ to model.pdmodel, and __params__ to model.pdiparams."
    else:
        remedy = (
            "Its weights must be in one file. Run this under Paddle 2.6, and then load 'joined':"
            f"\n\nold = paddle.jit.load({str(folder)!r})"
            "\npaddle.jit.save(old, 'joined/model', old._input_spec())"
        )
    raise ValueError(f"{folder} holds a model in Paddle 1's format. {remedy}")


def _is_model_file(file: Path) -> bool:
    if file.name.startswith(".") or not file.is_file():  # macOS leaves "._model.pdmodel" around.
        return False
    return file.suffix in (".pdmodel", WEIGHTS_SUFFIX) or is_json_program(file)


def is_json_program(file: Path) -> bool:
    """As opposed to any other JSON that lies beside a model."""
    if file.suffix != ".json" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return b'"base_code"' in stream.read(256)


def _parse(path: Path) -> Program:
    damaged = ValueError(f"{path} is cut short, damaged or not a Paddle inference model.")
    kind = JsonProgram if path.suffix == ".json" else PdmodelProgram
    try:
        program = kind.read(path.read_bytes())
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged from error
    if not program.inputs or not program.output_count:
        raise damaged
    return program


def _read_weights(program_path: Path, program: Program) -> bytes:
    if not program.parameters:
        return b""
    path = program_path.with_suffix(WEIGHTS_SUFFIX)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: it holds the weights of {program_path.name}.")
    content = path.read_bytes()
    try:
        stored = [list(x.shape) for x in _stored_tensors(content)]
    except (DecodeError, struct.error, KeyError, OverflowError, ValueError) as error:
        raise ValueError(f"{path} is cut short or damaged. Copy or save it again.") from error
    mismatch = f"{path} does not belong to {program_path.name}: it holds"
    if len(stored) != len(program.parameters):
        raise ValueError(f"{mismatch} {len(stored)} tensors, not {len(program.parameters)}.")
    for (name, shape), found in zip(sorted(program.parameters.items()), stored):
        if -1 not in shape and [s for s in shape if s != 1] != [s for s in found if s != 1]:
            raise ValueError(f"{mismatch} a {found} tensor for {name}, which is {shape}.")
    return content


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def _read_notes(program_path: Path, program: Program) -> bytes:
    """Paddle would unpickle any code. It can do without them, so unfit notes are left out."""
    if compat.PADDLE_3:
        return b""
    with suppress(Exception):
        content = program_path.with_suffix(NOTES_SUFFIX).read_bytes()
        notes = _PlainUnpickler(io.BytesIO(content)).load()
        if all("stop_gradient" in notes[x] for x in program.parameters):
            return content
    return b""


def _stored_tensors(content: bytes | bytearray) -> Iterator[np.ndarray]:
    """Tensors follow each other by name: version, level offsets, version, description, data."""
    stream = io.BytesIO(content)

    def unpack(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))

    while stream.tell() < len(content):
        for _ in range(unpack("<IQ")[1]):
            stream.seek(unpack("<Q")[0], io.SEEK_CUR)
        tensor = proto.VarType.TensorDesc.FromString(stream.read(unpack("<Ii")[1]))
        dtype = DTYPES[tensor.data_type].replace("bfloat", "uint")  # NumPy lacks it.
        entries = np.frombuffer(content, dtype, math.prod(tensor.dims), stream.tell())
        stream.seek(entries.nbytes, io.SEEK_CUR)
        yield entries.reshape(tensor.dims)
