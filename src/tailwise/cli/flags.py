"""A command's flags and help, made from the options of the function that it calls."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from types import NoneType
from typing import Annotated, Any

import typer

from tailwise.errors import TailwiseError
from tailwise.options import KINDS, Option, Settings, alternatives, declared

Json = Annotated[bool, Option("Print the result as JSON.")]

FEW_WORDS = 2  # more choices go into the help text, where they have room
MANY_OPTIONS = 12  # fewer are listed under one heading


@dataclass(frozen=True)
class Flag:
    name: str
    type: Any
    option: Option
    default: Any
    group: str

    def parameter(self, spellings: list[str]) -> inspect.Parameter:
        """For typer. Every flag is None unless it is typed, so that the pool's own value stays."""
        (types, words), option = alternatives(self.type), self.option
        only = [own for own in types if own is not NoneType]
        kind: Any = only[0] if len(only) == 1 and only[0] in KINDS and not words else str
        text, metavar = option.help, option.metavar or "|".join(words)
        if len(words) > FEW_WORDS:
            text, metavar = f"{text} One of {', '.join(words)}.", "NAME"
        if option.repeated and not option.positional:
            text += " May be repeated."
        shown: dict[str, Any] = {
            "help": text,
            "metavar": metavar or None,
            "show_default": option.default or self._default_as_typed(),
        }
        if option.positional:
            info = typer.Argument(**shown)
        else:
            names = [f"{name}/{option.off}" if option.off else name for name in spellings]
            info = typer.Option(*names, rich_help_panel=self.group, **shown)
        is_required = self.default is inspect.Parameter.empty
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=self.default if is_required else None,
            annotation=Annotated[(list[str] if option.repeated else kind) | None, info],
        )

    def _default_as_typed(self) -> str | bool:
        if isinstance(self.default, bool):
            return "on" if self.default else False
        return str(self.default) if isinstance(self.default, str | int | float) else False

    def value(self, typed: Any) -> Any:
        """An option that takes a number or a word arrives as text."""
        types, words = alternatives(self.type)
        numbers = [own for own in types if own in (int, float)]
        if not (isinstance(typed, str) and words):
            return typed
        meanings: dict[str, str | None] = {word: word for word in words}
        if self.option.none_is_a_value:
            meanings["none"] = None
        if typed.lower() in meanings or not numbers:
            return meanings.get(typed.lower(), typed)
        try:
            return numbers[0](typed)
        except ValueError:
            wanted = f"{KINDS[numbers[0]][1]}, or {' or '.join(meanings)}"
            raise TailwiseError(f"{spelt(self.name)} is {typed!r}. Give {wanted}.") from None


def spelt(name: str) -> str:
    return "--" + name.replace("_", "-")


def flags_of(owner: Any) -> dict[str, Flag]:
    """Of a function with annotated parameters, or of a job's dataclass."""
    parameters, flags = inspect.signature(owner).parameters, {}
    for name, (type_, option) in declared(owner).items():
        homes = [own for own in getattr(owner, "__mro__", ()) if name in own.__dict__]
        default = parameters[name].default
        if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            default = None
        flags[name] = Flag(name, type_, option, default, (homes or [Settings])[0].GROUP)
    return flags


@dataclass(frozen=True)
class Command:
    """`function` gets the options that were typed. It has its own, and those of `options_of`.

    That names a function or a dataclass, which is imported only for the command that is being run.
    """

    name: str
    function: Callable[..., None]
    options_of: str | None
    example: str
    other_spellings: dict[str, str]
    passes_flags_on: bool

    def add_to(self, app: typer.Typer, *, is_chosen: bool) -> None:
        flags = flags_of(resolve_name(self.options_of)) if self.options_of and is_chosen else {}
        flags = _grouped(flags | flags_of(self.function))

        def run(context: typer.Context, **values: Any) -> None:
            typed = {n: flags[n].value(own) for n, own in values.items() if own is not None}
            self.function(*[context.args] if self.passes_flags_on else [], **typed)

        parameters = [inspect.signature(run).parameters["context"]]
        for name, flag in flags.items():
            other = [self.other_spellings[name]] if name in self.other_spellings else []
            parameters.append(flag.parameter([*other, spelt(name)]))
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        passing = dict.fromkeys(
            ["allow_extra_args", "ignore_unknown_options"], self.passes_flags_on
        )
        app.command(
            self.name,
            help=inspect.getdoc(self.function),
            epilog=f"Example: {self.example}",
            context_settings=passing,
        )(run)


def _grouped(flags: dict[str, Flag]) -> dict[str, Flag]:
    """A command with many options lists first the few that a newcomer needs."""
    if len(flags) <= MANY_OPTIONS:
        return {name: replace(flag, group=Settings.GROUP) for name, flag in flags.items()}
    first = [name for name, flag in flags.items() if flag.option.common]
    first += [name for name, flag in flags.items() if flag.group == Settings.GROUP]
    common = {name: replace(flags[name], group=Settings.GROUP) for name in first}
    return common | {name: flag for name, flag in flags.items() if name not in common}


COMMANDS: list[Command] = []


def command(
    example: str,
    *,
    options_of: str | None = None,
    name: str | None = None,
    other_spellings: dict[str, str] | None = None,
    passes_flags_on: bool = False,
) -> Callable[[Callable[..., None]], None]:
    def register(function: Callable[..., None]) -> None:
        own_name, spellings = name or function.__name__, other_spellings or {}
        COMMANDS.append(
            Command(own_name, function, options_of, example, spellings, passes_flags_on)
        )

    return register
