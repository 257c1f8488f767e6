"""Reads one kernel out of LLVM's text: its blocks, instructions, types and source lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from perfmodel.kernels.request import MAIN_FILE

BARRIERS = ("barrier", "work_group_barrier")
_LABEL = r'(?:[-\w.$]+|"[^"]*")'
NAME = re.compile(rf"[%@]{_LABEL}")
_INSTRUCTION = re.compile(rf"\s+(?:(%{_LABEL}) = )?(?:tail |musttail |notail )?(\w+) ?(.*)", re.DOTALL)
_FLAGS = re.compile(
    r"^(?:(?:nuw|nsw|nusw|exact|inbounds|disjoint|nneg|samesign|volatile|fast|nnan|ninf|nsz|arcp|contract|afn|"
    r"reassoc|noundef|signext|zeroext|nonnull|(?:range|nofpclass)\([^)]*\)|"
    r"[ous]?(?:eq|ne|gt|ge|lt|le)|ord|uno) )*"
)
_SCALAR_BYTES = {"half": 2, "float": 4, "double": 8, "ptr": 8}


def plain(code: str) -> str:
    """Without what only a device's compiler knows: address spaces, its conventions and its opaque types."""
    code = re.sub(r'target\("spirv[^)]*\)', "ptr", code)
    code = re.sub(
        r" addrspace\(\d\)| spir_(?:func|kernel)\b|^target (?:triple|datalayout).*", "", code, flags=re.M
    )
    return re.sub(r"(?<=\.p)\d\b", "0", code.replace("addrspacecast", "bitcast"))


def split(text: str) -> list[str]:
    """At the commas that no bracket encloses, up to a bracket that closes what did not open here."""
    parts, depth, start, end = [], 0, 0, len(text)
    for found in re.finditer(r'"[^"]*"|[][(){}<>,]', text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0:
            end = found.start()
            break
        if found[0] == "," and not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:end].strip()] if text[start:end].strip() else parts


def type_of(text: str) -> str:
    """The type that `text` starts with."""
    if text[0] in "<[{":
        closing = {"<": ">", "[": "]", "{": "}"}[text[0]]
        inner = ", ".join(split(text[1:]))
        return f"{text[0]}{inner}{closing}" if text[0] != "{" else f"{{ {inner} }}"
    return found[0] if (found := NAME.match(text)) else text.split()[0].rstrip(",")


@cache
def lanes_of(type_: str) -> tuple[int, str]:
    found = re.fullmatch(r"<(\d+) x (\w+)>", type_)
    return (int(found[1]), found[2]) if found else (1, type_)


@dataclass(eq=False, slots=True)
class Instruction:
    """`parts` are its operands as written, or a call's arguments, and `type` is that of the first.

    A call's `type` is its result's, and its `callee` is a builtin's plain name or an intrinsic's.
    """

    result: str
    op: str
    text: str
    parts: list[str]
    type: str
    operands: list[str]
    place: str
    callee: str = ""
    symbol: str = ""


@dataclass(eq=False, slots=True)
class Block:
    """A barrier is the last instruction of its block but for the jump."""

    label: str
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)

    @property
    def waits(self) -> bool:
        return len(self.instructions) > 1 and self.instructions[-2].callee in BARRIERS


class Formal(NamedTuple):
    """`space` numbers a pointer's address space. A struct comes as a pointer to its `by_value` type."""

    value: str
    type: str
    by_value: str
    name: str
    type_name: str
    base_type: str
    space: str


class Function:
    def __init__(self, code: str, entry: str) -> None:
        kernels = {name.strip('"'): name for name in re.findall(rf"spir_kernel void @({_LABEL})\(", code)}
        if entry not in kernels:
            raise InputError(
                f"{MAIN_FILE} has no kernel named {entry!r}.{did_you_mean(entry, kernels)} "
                f"Give one as `entry`: {', '.join(list(kernels)[:20]) or 'it has none'}."
            )
        local = re.findall(rf"^(@{_LABEL}) = [^\n\"]*?addrspace\(3\) global", code, re.M)
        code = plain(code)
        self._notes = dict(re.findall(r"^(!\d+) = (.*)", code, re.M))
        self._places: dict[str, str] = {}
        self.structs = dict(re.findall(rf"^(%{_LABEL}) = type (.*)", code, re.M))
        self.defined = {f"@{name}" for name in re.findall(rf"^define .*?@({_LABEL})\(", code, re.M)}
        self.declarations = {
            f"@{name}": re.sub(r"(?: local_unnamed_addr| #\d+| !dbg !\d+)", "", line)
            for line, name in re.findall(rf"^(declare .*?@({_LABEL})\(.*)", code, re.M)
        }
        self.globals = {name: line for line, name in re.findall(rf"^((@{_LABEL}) = .*)", code, re.M)}
        found = re.search(rf"^define [^\n@]*@{re.escape(kernels[entry])}\((.*)\n((?s:.*?))^}}", code, re.M)
        assert found
        head, body = found.groups()
        self.place = self._place(self._attached(head, "dbg"))
        self.required_local = tuple(map(int, self._listed(head, "reqd_work_group_size")))
        described = (
            self._listed(head, f"kernel_arg_{key}") for key in ("name", "type", "base_type", "addr_space")
        )
        self.formals = [
            Formal(
                NAME.findall(part)[-1], type_of(part), "".join(re.findall(r"byval\((.*?)\)", part)), *facts
            )
            for part, *facts in zip(split(head), *described, strict=True)
        ]
        self.blocks = self._blocks(body)
        used = {name for one in self.instructions() for name in one.operands}
        self.locals = [name for name in local if name in used]

    def instructions(self) -> Iterator[Instruction]:
        return (one for block in self.blocks for one in block.instructions)

    def global_type(self, name: str) -> str:
        return type_of(re.split(r" (?:global|constant) ", self.globals[name], maxsplit=1)[1])

    def size(self, type_: str) -> int:
        return self._layout(type_)[0]

    def stored_bytes(self, type_: str) -> int:
        """A vector of three has the room of four, and leaves the last alone."""
        lanes, element = lanes_of(type_)
        return lanes * self.size(element)

    def fields(self, type_: str, start: int = 0) -> Iterator[tuple[int, str]]:
        """Each number in the type, with its offset."""
        _, _, members, times = self._layout(type_)
        if not members:
            yield start, type_
        for turn in range(times):
            for offset, member in members:
                yield from self.fields(member, start + offset + turn * self.size(member))

    def _layout(self, type_: str) -> tuple[int, int, list[tuple[int, str]], int]:
        """Size, alignment, members at their offsets, and how often an array repeats its member."""
        type_ = self.structs.get(type_, type_)
        if found := re.fullmatch(r"[<[](\d+) x (.*)[]>]", type_):
            times, (size, align, *_) = int(found[1]), self._layout(found[2])
            if type_[0] == "<":
                size = align = size << (times - 1).bit_length()
            return size * (1 if type_[0] == "<" else times), align, [(0, found[2])], times
        if "{" not in type_[:2]:
            size = _SCALAR_BYTES.get(type_) or -(-int(type_[1:]) // 8)
            return size, size, [], 0
        end, widest, members = 0, 1, []
        for member in split(type_[type_.index("{") + 1 :]):
            size, align, *_ = self._layout(member)
            align = 1 if type_[0] == "<" else align
            members.append((end + -end % align, member))
            end, widest = members[-1][0] + size, max(widest, align)
        return end + -end % widest, widest, members, 1

    def _blocks(self, body: str) -> list[Block]:
        blocks: list[Block] = []
        last_piece: dict[str, str] = {}
        place = self.place
        for line in re.findall(r"^  switch [^]]*\].*|^.+", body, re.M):
            if label := re.match(rf"({_LABEL}):", line):
                blocks.append(Block(written := f"%{label[1]}"))
                continue
            place = self._place(self._attached(line, "dbg")) or place
            blocks[-1].instructions.append(one := self._instruction(line, place))
            if one.callee in BARRIERS:
                last_piece[written] = f"%pm.after{len(blocks)}"
                blocks[-1].instructions.append(self._instruction(f"  br label {last_piece[written]}", place))
                blocks.append(Block(last_piece[written]))
        numbers = {block.label: number for number, block in enumerate(blocks)}
        for block in blocks:
            block.successors = [numbers[name] for name in block.instructions[-1].operands if name in numbers]
            for one in block.instructions:
                one.operands = [name for name in one.operands if name not in numbers]
                if one.op == "phi":
                    one.text = NAME.sub(lambda name: last_piece.get(name[0], name[0]), one.text)
        return blocks

    def _instruction(self, line: str, place: str) -> Instruction:
        found = _INSTRUCTION.match(re.sub(r",\s![\w.]+ !\d+| #\d+", "", line))
        assert found, line
        result, op, rest = found[1] or "", found[2], found[3]
        text, rest = f"{result} = " * bool(result) + f"{op} {rest}", _FLAGS.sub("", rest)
        operands = [name for name in NAME.findall(rest) if name not in self.structs]
        if op != "call":
            return Instruction(result, op, text, split(rest), type_of(rest or "void"), operands, place)
        if not operands or operands[0] not in self.declarations:
            raise InputError(f"{place}: this call cannot be inlined. OpenCL C has no recursion or assembly.")
        symbol = operands[0]
        mangled = re.match(r"@_Z(\d+)", symbol)
        callee = symbol[mangled.end() :][: int(mangled[1])] if mangled else symbol[1:]
        parts = split(rest[rest.index(symbol) + len(symbol) + 1 :])
        return Instruction(result, op, text, parts, type_of(rest), operands[1:], place, callee, symbol)

    def _attached(self, line: str, key: str) -> str:
        return "".join(re.findall(rf"!{key} (!\d+)", line))

    def _listed(self, line: str, key: str) -> list[str]:
        items = split(self._notes.get(self._attached(line, key), "!{}")[2:])
        return [item.removeprefix("i32 ").removeprefix("!").strip('"') for item in items]

    def _place(self, note: str) -> str:
        """As "file:line", or empty for code that has no line."""
        if note and note not in self._places:
            fields = scope = self._fields(note)
            while "file" not in scope:
                scope = self._fields(scope["scope"])
            file = self._fields(scope["file"])["filename"].strip('"')
            self._places[note] = f"{Path(file).name}:{fields['line']}" if fields["line"] != "0" else ""
            if file.endswith("language.h"):
                self._places[note] = self._place(fields.get("inlinedAt", ""))
        return self._places.get(note, "")

    def _fields(self, note: str) -> dict[str, str]:
        return {"line": "0"} | dict(re.findall(r'(\w+): ("[^"]*"|[^,)]*)', self._notes[note]))
