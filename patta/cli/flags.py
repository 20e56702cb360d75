"""Makes flags of a pipeline's options. Typer reads annotations at run time, so none is deferred."""

import functools
import gc
import importlib
import inspect
from dataclasses import fields
from typing import Annotated, Callable, Optional

from typer import Option

from ..pipeline.options import Flag, Options, flag_name

Command = Callable[..., None]
Keywords = dict[str, object]  # Of `Pipeline`.


def with_options(*panels: str) -> Callable[[Command], Command]:
    """Give a command the flags under these headings. It gets their values as its `options`."""
    chosen = [field for field in fields(Options) if field.metadata["flag"].panel in panels]
    flags: dict[str, Flag] = {field.name: field.metadata["flag"] for field in chosen}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: object) -> None:
            options = {name: _parsed(name, flag, given.pop(name)) for name, flag in flags.items()}
            _import_pipeline()
            command(options=options, **given)

        own = inspect.signature(command).parameters
        parameters = [
            *(x.replace(kind=x.KEYWORD_ONLY) for name, x in own.items() if name != "options"),
            *(_parameter(field.name, flags[field.name], field.default) for field in chosen),
        ]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {x.name: x.annotation for x in parameters}
        return with_flags

    return decorate


@functools.cache
def _import_pipeline() -> None:
    """Keeps the collector of cycles off Paddle's many objects, which live until the exit anyway."""
    gc.disable()
    try:
        importlib.import_module("patta.pipeline.pipeline")
    finally:
        gc.freeze()
        gc.enable()


def _parameter(name: str, flag: Flag, default: object) -> inspect.Parameter:
    option = Option(flag_name(name), help=flag.help, rich_help_panel=flag.panel)
    value_type = Optional[flag.type] if default is None else flag.type
    annotation = Annotated[value_type, option]  # type: ignore[valid-type]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _parsed(name: str, flag: Flag, value: object) -> object:
    return flag.parse(flag_name(name), str(value)) if flag.parse and value is not None else value
