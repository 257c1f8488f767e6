"""Turns an expression's text into graph nodes. The text is parsed as Python and never run."""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from perfmodel.pipeline.builder import ARITY, GraphBuilder, Operand
from perfmodel.pipeline.constants import Number, finite, fold, whole
from perfmodel.pipeline.graph import REDUCTIONS

MAX_CHARACTERS = 100_000
MAX_DEPTH = 1000

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and",
    ast.BitOr: "or", ast.MatMult: "matmul", ast.USub: "neg", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne", ast.BitXor: "xor", ast.Invert: "invert",
}  # fmt: skip
FUNCTIONS = tuple(op for op in ARITY if op not in (*_OPERATORS.values(), "copy"))

_REMEDIES: dict[type[ast.AST], str] = {
    ast.Not: "Negate a mask with ~, as in ~(x > 0).",
    ast.BoolOp: "Combine masks with & and |, as in (x > 0) & (x < 1).",
    ast.Compare: "Write single comparisons in brackets, as in (x > 0) & (x < 1).",
    ast.IfExp: "Write where(mask, a, b).",
    ast.Subscript: "Read neighbours with shift(x, rows, cols).",
    ast.Attribute: "Write plain names and functions, as in exp(x).",
    ast.Tuple: "Give one value, with a point in decimals and no comma between digits.",
}
_KEYWORDS = re.compile(rf"\b(?:{'|'.join(keyword.kwlist)})\b")
_TO_FULL_WIDTH = 0xFEE0


def canonical(name: str) -> str:
    """A name as Python's parser spells it. Scopes are keyed by this."""
    return unicodedata.normalize("NFKC", name)


def read_expression(
    text: str, builder: GraphBuilder, scope: Mapping[str, Operand], explain_unknown: Callable[[str], str]
) -> Operand:
    """Add the expression to the builder's current stage. `explain_unknown` words a name's absence."""
    source, root = _parse(text, scope)
    results: dict[ast.expr, Operand] = {}
    pending = [(root, 0, False)]
    while pending:
        tree, depth, ready = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep()
        try:
            if isinstance(tree, ast.Name):
                if tree.id not in scope:
                    raise InputError(explain_unknown(tree.id))
                results[tree] = scope[tree.id]
            elif ready:
                results[tree] = _combine(tree, [results[child] for child in _operands(tree)], builder)
            else:
                pending.append((tree, depth, True))
                pending += [(child, depth + 1, False) for child in reversed(_operands(tree))]
        except InputError as error:
            if isinstance(tree, ast.Name):
                raise
            part = source.encode()[tree.col_offset : tree.end_col_offset].decode()
            raise InputError(f"in `{_shorten(part)}`, {error}") from None
    return results[root]


def read_number(text: str, params: Mapping[str, Operand]) -> float:
    """The value of an expression of literals and params."""

    def explain_unknown(name: str) -> str:
        return (
            f"{_shorten(name)!r} is not a number or a param.{did_you_mean(name, params) or ' Give a number.'}"
        )

    result = read_expression(text, GraphBuilder(), params, explain_unknown)
    if not isinstance(result, Number) or isinstance(result.value, bool):
        raise InputError(f"`{_shorten(text)}` is not a plain number. Use arithmetic on numbers and params.")
    return result.value


def _shorten(text: str) -> str:
    text = "".join(c if c.isprintable() else "?" for c in canonical(text))
    return text if len(text) <= 70 else f"{text[:40]} ... {text[-25:]}"


def _too_deep() -> InputError:
    return InputError(f"the expression passes the limit of {MAX_DEPTH} nested ops. Split it into stages.")


def _parse(text: str, scope: Mapping[str, Operand]) -> tuple[str, ast.expr]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"the expression passes the limit of {MAX_CHARACTERS} characters. Split it into stages."
        )
    source = " ".join(re.sub(r"#.*", "", text).split())
    if not source:
        raise InputError("the expression is empty. Write one, or remove the entry.")

    def unreserve(match: re.Match[str]) -> str:
        # Python looks for keywords before it normalises names, so a full-width first letter lets a
        # user's `lambda` or `global` through as a name.
        word = match[0]
        return chr(ord(word[0]) + _TO_FULL_WIDTH) + word[1:] if word in scope else word

    source = _KEYWORDS.sub(unreserve, source)
    try:
        with warnings.catch_warnings(action="ignore"):
            return source, ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except SyntaxError as error:
        start = max(0, (error.offset or len(source)) - 30)
        near = _shorten(source[start : start + 60])
        if "too many nested" in error.msg:
            raise InputError("brackets nest past the limit of 200. Split the expression.") from None
        raise InputError(
            f"cannot parse `{near}` ({error.msg.rstrip('.')}). Write it as in Python, such as 2*x + 1."
        ) from None
    except ValueError:
        raise InputError(f"cannot parse `{_shorten(source)}`. Remove the characters shown as ?.") from None


def _operands(tree: ast.expr) -> list[ast.expr]:
    """The subexpressions that have values. Refuses all that is not in the language."""
    match tree:
        case ast.Constant(value=int() | float()) if not isinstance(tree.value, bool):
            return []
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return [left, right]
        case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Invert(), operand):
            return [operand]
        case ast.Call(ast.Name(name)):
            return _arguments(name, tree)
    culprit = tree.op if isinstance(tree, ast.BinOp | ast.UnaryOp) else getattr(tree, "func", tree)
    remedy = _REMEDIES.get(type(culprit), "Use numbers, names, operators and the listed functions.")
    raise InputError(f"this form is not in the pipeline language. {remedy}")


def _arguments(name: str, call: ast.Call) -> list[ast.expr]:
    if name not in FUNCTIONS:
        hint = did_you_mean(name, FUNCTIONS) or f" The functions: {', '.join(FUNCTIONS)}."
        raise InputError(f"there is no function {_shorten(name)!r}.{hint}")
    if name == "cast":
        _cast_target(call)
        return call.args[:1]
    if name not in REDUCTIONS:
        if call.keywords:
            raise InputError(f"{name} takes no keywords. Give its operands in order.")
        return call.args
    # max(x, 0) is more often a slip for maximum than an axis.
    if name in ("max", "min") and len(call.args) > 1:
        raise InputError(f"{name} reduces one tensor. Write {name}imum(a, b), or {name}(x, axis=0).")
    axes = call.args[1:] + [word.value for word in call.keywords]
    if not call.args or len(axes) > 1 or any(word.arg != "axis" for word in call.keywords):
        raise InputError(f"wrong arguments. Write {name}(x), or {name}(x, axis=0), which keeps that axis.")
    return [call.args[0], *(a for a in axes if not (isinstance(a, ast.Constant) and a.value is None))]


def _cast_target(call: ast.Call) -> str:
    match call.args[1:], call.keywords:
        case [ast.Constant(str(dtype))], []:
            return dtype
        case [], [ast.keyword("dtype", ast.Constant(str(dtype)))] if call.args:
            return dtype
    raise InputError('cast takes a tensor and a type in quotes. Write cast(x, "int32").')


def _combine(tree: ast.expr, operands: Sequence[Operand], builder: GraphBuilder) -> Operand:
    match tree:
        case ast.Constant(int(value) | float(value)):
            return finite(value)
        case ast.Call(ast.Name("cast")):
            return builder.apply("cast", operands, dtype=_cast_target(tree))
        case ast.Call(ast.Name("shift")):
            return builder.apply("shift", operands[:1], offsets=[_index(o, "offset") for o in operands[1:]])
        case ast.Call(ast.Name(name)) if name in REDUCTIONS:
            axis = _index(operands[1], "axis") if operands[1:] else None
            return builder.apply(name, operands[:1], axis=axis)
        case ast.Call(ast.Name(name)):
            op = name
        case (
            ast.BinOp(op=symbol)
            | ast.UnaryOp(ast.USub() | ast.Invert() as symbol)
            | ast.Compare(ops=[symbol])
        ):
            op = _OPERATORS[type(symbol)]
        case _:  # unary plus
            return operands[0]
    numbers = [operand for operand in operands if isinstance(operand, Number)]
    folded = fold(op, numbers) if len(numbers) == len(operands) else None
    return builder.apply(op, operands) if folded is None else folded


def _index(operand: Operand, what: str) -> int:
    if not isinstance(operand, Number) or isinstance(operand.value, bool):
        raise InputError(f"an {what} must be a constant. Use a whole number or a param.")
    return whole(operand.value)
