"""Conditions over columns, as in `width >= 256 and "dog" in lower(caption)`.

The text is parsed as Python and never run: each node becomes a call of pyarrow.compute. As in SQL,
a comparison with a missing value is neither true nor false.
"""

import ast
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns import metadata
from tailwise.errors import TailwiseError, require

MAX_LENGTH, MAX_DEPTH = 100_000, 100
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

# SQL's and pandas' spellings. Quoted text is matched first, so that it stays as it is.
QUOTED = r"""r?"(?:\\.|"{2}|[^"\\])*"|r?'(?:\\.|''|[^'\\])*'"""  # a quote may be doubled
TOKEN = re.compile(rf"({QUOTED})|`([^`]*)`|[<>=!]=|<>|&&|\|\||\w+|.", re.S)
ESCAPES = {"\\n": "\n", "\\t": "\t"}
SPELLINGS = {
    **{word: word for word in ("and", "or", "not", "in", "is")},
    "=": "==",
    "<>": "!=",
    "&": " and ",
    "&&": " and ",
    "|": " or ",
    "||": " or ",
    "~": " not ",
    "true": "True",
    "false": "False",
    "null": "None",
    "none": "None",
    "\n": " ",
    **{word: f"_column({word!r})" for word in ("class", "from", "global", "lambda", "pass")},
}

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: pc.equal,
    ast.NotEq: pc.not_equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
    ast.Add: pc.add,
    ast.Sub: pc.subtract,
    ast.Mult: pc.multiply,
    ast.Div: pc.divide,
    ast.And: pc.and_kleene,
    ast.Or: pc.or_kleene,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": lambda x: _length(x),
    "words": lambda x: pc.count_substring_regex(x, r"\S+"),
    "lower": lambda x: pc.utf8_lower(x),
    "matches": lambda x, pattern: pc.match_substring_regex(x, pattern.as_py()),
    "abs": lambda x: pc.abs(as_numbers(x)),
    "min": lambda *xs: pc.min_element_wise(*map(as_numbers, xs), skip_nulls=False),
    "max": lambda *xs: pc.max_element_wise(*map(as_numbers, xs), skip_nulls=False),
}


class Expression:
    """`option` names it in errors. Calling it with a function that gives columns evaluates it."""

    def __init__(self, text: str, option: str) -> None:
        require(len(text) <= MAX_LENGTH, f"{option} is too long. For a long list, use --subset.")
        self.about = f"{option} {text if len(text) < 200 else text[:200] + '...'!r}"
        try:
            self._tree = ast.parse(TOKEN.sub(_respelt, text).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise TailwiseError(
                f"{self.about} cannot be parsed. Write it as in: width >= 256 and lang == 'en'"
            ) from None

    @property
    def columns(self) -> set[str]:
        """The names of those that it reads, in lower case."""
        names, nodes = set(), [self._tree]
        while nodes:
            node = nodes.pop()
            if (name := _column_name(node)) is not None:
                names.add(name.lower())
            else:
                inside = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
                nodes += [child for child in inside if isinstance(child, ast.expr)]
        return names

    def __call__(self, column: Callable[[str], Any]) -> Any:
        try:
            return _value(self._tree, column, 0)
        except TailwiseError as error:
            raise TailwiseError(f"{self.about}: {error}") from None


def as_numbers(values: Any) -> Any:
    """Text that is no number counts as missing."""
    if _is_text(values):
        values = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.match_substring_regex(values, NUMBER), values, None)
    return pc.cast(values, pa.float64(), safe=False)


def _length(values: Any) -> Any:
    if pa.types.is_list(values.type):
        return pc.list_value_length(values)
    if values.type != metadata.KINDS["text"] or not pc.any(pc.starts_with(values, "[")).as_py():
        return pc.utf8_length(values)
    items = (metadata.as_given(text) for text in values.to_pylist())
    return pa.chunked_array([[None if item is None else len(item) for item in items]], pa.int32())


def _respelt(token: re.Match[str]) -> str:
    if token[2] is not None:
        return f"_column({token[2]!r})"
    if (text := token[1]) and not text.startswith("r"):  # \b is a pattern's, and no backspace
        escape = rf"""\\[\\'"nt]|{text[0] * 2}"""
        return repr(re.sub(escape, lambda found: ESCAPES.get(found[0], found[0][1]), text[1:-1]))
    return text or SPELLINGS.get(token[0].lower(), token[0])


def _column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name() | ast.Attribute():
            return ast.unparse(node)
        case ast.Call(ast.Name("_column"), [ast.Constant(str(name))]):
            return name
    return None


def _value(node: ast.expr, column: Callable[[str], Any], depth: int) -> Any:
    require(depth < MAX_DEPTH, f"It is nested over {MAX_DEPTH} deep. Make it simpler.")

    def value(child: ast.expr) -> Any:
        return _value(child, column, depth + 1)

    try:
        match node:
            case ast.Constant(constant) if constant is not None:
                return pa.scalar(constant)
            case _ if (named := _column_name(node)) is not None:
                return column(named)
            case ast.Call(ast.Name(name), arguments, []) if name.lower() in FUNCTIONS:
                return FUNCTIONS[name.lower()](*map(value, arguments))
            case ast.UnaryOp(ast.Not(), operand):
                return pc.invert(value(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return pc.negate(as_numbers(value(operand)))
            case ast.BoolOp(operator, operands):
                return reduce(OPERATORS[type(operator)], map(value, operands))
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)](as_numbers(value(left)), as_numbers(value(right)))
            case ast.Compare(left, operators, others):
                steps = zip(operators, pairwise([left, *others]), strict=True)
                return reduce(pc.and_kleene, (_compared(o, *pair, value) for o, pair in steps))
    except TailwiseError:
        raise
    except (pa.ArrowException, TypeError, AttributeError, OverflowError, ValueError) as error:
        raise TailwiseError(
            f"The parts of `{ast.unparse(node)}` do not go together. Compare numbers with numbers "
            f"and text with text; a class's name is in label_name. ({error})"
        ) from None
    raise TailwiseError(
        f"`{ast.unparse(node)}` is not understood. Use comparisons, and, or, not, in, is null, "
        f"+ - * /, and the functions {', '.join(FUNCTIONS)}."
    )


def _compared(
    operator: ast.cmpop, left: ast.expr, right: ast.expr, value: Callable[[ast.expr], Any]
) -> Any:
    require(
        not all(isinstance(side, ast.Constant) for side in (left, right))
        and not (isinstance(left, ast.Constant) and isinstance(right, ast.Tuple | ast.List)),
        f"The comparison of {ast.unparse(left)} names no column. Write a column's name bare, or "
        "between `backticks`.",
    )
    denied = isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
    match operator, right:
        case ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot(), ast.Constant(None):
            found = pc.is_null(value(left))
        case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items) | ast.Set(items):
            own, listed = _alike(value(left), pa.array([value(item).as_py() for item in items]))
            found = pc.if_else(pc.is_valid(own), pc.is_in(own, listed), None)
        case ast.In() | ast.NotIn(), ast.Constant():  # SQL's list of one: x in ('a')
            found = pc.equal(*_alike(value(left), value(right)))
        case ast.In() | ast.NotIn(), _:
            found = pc.match_substring(value(right), value(left).as_py())
        case ast.Is() | ast.IsNot(), _:
            found = pc.equal(value(left), value(right))
        case _:
            return OPERATORS[type(operator)](*_alike(value(left), value(right)))
    return pc.invert(found) if denied else found


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """The two sides in types that compare as the user means."""
    if pa.float32() in (left.type, right.type):  # or a stored 0.3 would be over a typed 0.3
        return pc.cast(left, pa.float32(), safe=False), pc.cast(right, pa.float32(), safe=False)
    if _is_text(left) != _is_text(right):
        for side in left, right:  # a column may mix numbers with "n/a"; typed text may not
            if _is_text(side) and not isinstance(side, pa.ChunkedArray):
                pc.cast(side, pa.float64())
        return as_numbers(left), as_numbers(right)
    if pa.float64() in (left.type, right.type) or (left.type == pa.bool_()) != (
        right.type == pa.bool_()
    ):
        return as_numbers(left), as_numbers(right)
    return left, right


def _is_text(values: Any) -> bool:
    return values.type in (pa.string(), pa.large_string())
