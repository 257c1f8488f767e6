"""Writes a run-time formula, which is a Python expression, in LaTeX and as a spreadsheet's line."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

_RANKS = {ast.Add: 1, ast.Sub: 1, ast.Mult: 2, ast.Div: 2, ast.Pow: 3}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_IN_A_SHEET = {
    "min": "MIN({})", "max": "MAX({})", "log2": "LOG({},2)", "ceil": "ROUNDUP({},0)", "floor": "INT({})",
}  # fmt: skip
_IN_LATEX = {
    "min": r"\min\left({}\right)",
    "max": r"\max\left({}\right)",
    "log2": r"\log_2\left({}\right)",
    "ceil": r"\left\lceil {}\right\rceil",
    "floor": r"\left\lfloor {}\right\rfloor",
}


def spreadsheet(formula: str, names: Mapping[str, str]) -> str:
    """With each name replaced by its cell or its number."""

    def written(node: ast.expr) -> str:
        match node:
            case ast.BinOp(_, sign, _):
                return _SIGNS[type(sign)].join(_operands(node, written, "({})"))
            case ast.UnaryOp(_, operand):
                return f"-{written(operand)}"
            case ast.Call(ast.Name(function), arguments):
                return _IN_A_SHEET[function].format(",".join(map(written, arguments)))
            case ast.Name(name):
                return names[name]
        return ast.unparse(node).upper()

    return f"={written(ast.parse(formula, mode='eval').body)}"


def latex(formula: str) -> str:
    def written(node: ast.expr) -> str:
        match node:
            case ast.BinOp(left, ast.Div(), right):
                return rf"\frac{{{written(left)}}}{{{written(right)}}}"
            case ast.BinOp(_, sign, right):
                first, second = _operands(node, written, r"\left({}\right)")
                if isinstance(sign, ast.Pow):
                    return f"{{{first}}}^{{{written(right)}}}"
                return f"{first} {_SIGNS[type(sign)]} {second}".replace(" * ", r" \cdot ")
            case ast.UnaryOp(_, operand):
                return f"-{written(operand)}"
            case ast.Call(ast.Name(function), arguments):
                return _IN_LATEX[function].format(", ".join(map(written, arguments)))
            case ast.Name(name):
                return (
                    name if len(name) == 1 != name.count("_") else rf"\mathit{{{name}}}".replace("_", r"\_")
                )
        digits, _, power = ast.unparse(node).partition("e")
        return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits

    return written(ast.parse(formula, mode="eval").body)


def _operands(node: ast.BinOp, written: Callable[[ast.expr], str], bracket: str) -> tuple[str, str]:
    rank = _RANKS[type(node.op)]

    def operand(own: ast.expr, least: int) -> str:
        is_loose = isinstance(own, ast.BinOp) and _RANKS[type(own.op)] < least
        return bracket.format(written(own)) if is_loose else written(own)

    return operand(node.left, rank), operand(node.right, rank + 1)
