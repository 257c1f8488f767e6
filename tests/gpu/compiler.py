"""The simulated GPU's compiler: Clang optimises OpenCL C as for a GPU, and its text becomes blocks of ops."""

import re
import subprocess
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

from tests.gpu.store import remembered

NUMBERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double")
HEADER = """
typedef unsigned char uchar; typedef unsigned short ushort; typedef unsigned uint, cl_mem_fence_flags;
typedef unsigned long ulong, size_t; typedef long ptrdiff_t;
enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE };
#define __opencl_c_named_address_space_builtins 1
#define noinline always_inline
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0u)
#define LONG_MAX __LONG_MAX__
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define DBL_MAX __DBL_MAX__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.141592653589793
#define M_PI_F 3.1415927f
""" + "".join(
    f"#define as_{name}{n}(x) __builtin_astype((x), {name}{n})\n"
    + f"typedef {name} {name}{n} __attribute__((ext_vector_type({n})));\n" * bool(n)
    for name in NUMBERS
    for n in ("", 2, 3, 4, 8, 16)
)
FLAGS = "-cc1 -triple nvptx64-nvidia-nvcl -target-cpu sm_70 -x cl -cl-std=CL1.2 -fdeclare-opencl-builtins"
FLAGS += " -O3 -funroll-loops -mllvm -inline-threshold=100000 -discard-value-names -w -emit-llvm -o - -"
# In order: what says nothing about time goes, and each type and constant address becomes one word.
SIMPLER = (
    (r"\n    (?=i\d)|\n  (?=\])", ", "),
    (r", ![\w.]+ !\d+|,? align \d+| #\d+| *;.*|^.*call void @llvm\.(assume|lifetime|experimental).*", ""),
    (r" (range|nofpclass|captures|initializes|dereferenceable\w*|byval)\((\(.*?\)|[^()])*\)", ""),
    (r" (tail|nuw|nsw|nusw|exact|inbounds|disjoint|nneg|samesign|volatile|noundef|signext|zeroext)\b", ""),
    (r" (fast|nnan|ninf|nsz|arcp|contract|afn|reassoc|nonnull|readonly|writeonly|readnone)\b", ""),
    (r"\bptr\b(?: addrspace\((\d)\))?", lambda found: f"p{found[1] or 0}"),
    (r"<3 x ", "<4 x "),
    *[(r"[<\[](\d+) x ([\w%.*]+)[>\]]", r"\2*\1")] * 4,
    (r"getelementptr \(i8, p\d (@[\w.]+), i\d+ (-?\d+)\)", r"\1+\2"),
    (r"call void @llvm.memset.*\((.*), i8 .*, i\d+ (\d+),.*", r"store i8*\2 poison, \1"),
    (r"call void @llvm.mem.*\((.*), (p.*), i\d+ (\d+),.*", r"%m = load i8*\3, \2\n  store i8*\3 %m, \1"),
)


@dataclass(eq=False)
class Op:
    """`args` are (type, value). An `address` is a sum of (type, value, scale), and `width` is in bytes."""

    name: str
    result: str
    type: str
    args: list
    labels: list = field(default_factory=list)
    unsigned: bool = False
    address: list = field(default_factory=list)
    width: int = 0

    @property
    def inputs(self):
        return [value for _, value, *_ in (*self.args, *self.address) if value[0] == "%"]


@dataclass(eq=False)
class Program:
    """`order` lists the blocks so that lanes which part meet again. A loop is a list of its own in it."""

    parameters: list
    blocks: dict
    order: list
    local_bytes: int
    restricted: bool


@remembered
def clang(source, options):
    zig = Path(find_spec("ziglang").origin).with_name("zig")
    command = [zig, "clang", *FLAGS.split(), *(one for one in options if one.startswith(("-D", "-I")))]
    done = subprocess.run(command, input=HEADER + source, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(f"The simulated GPU cannot build this kernel:\n{done.stderr}")
    return done.stdout


@cache
def parse(text, entry):
    structs = re.findall(r"^(?:%\S+ = type|@\S+ = .*addrspace\(3\) global) .*", text, re.M)
    text = "\n".join([*structs, re.search(rf"^define.*_kern_imp_{entry}\((?s:.*?)^}}", text, re.M)[0]])
    for pattern, simpler in SIMPLER:
        text = re.sub(pattern, simpler, text, flags=re.M)
    structs = {name: _split(members) for name, members in re.findall(r"(%\S+) = type <?{ (.*) }", text)}
    head, body = re.search(rf"_imp_{entry}\((.*?)\).*\n((?s:.*))}}", text).groups()
    parameters = [(words[0], words[-1]) for words in map(str.split, _split(head))]
    blocks = {f"%{len(parameters)}": (ops := [])}
    for line in filter(None, body.splitlines()):
        if line.endswith(":"):
            blocks[f"%{line[:-1]}"] = ops = []
        else:
            ops.append(_op(line, structs))
    arrays = re.findall(r"^(@\S+) = .* global (\S+)", text, re.M)
    local_bytes = sum(layout(type_, structs)[0] for name, type_ in arrays if name in body)
    return Program(parameters, blocks, _order(blocks, list(blocks)), local_bytes, "noalias" in head)


def layout(type_, structs):
    """Its bytes, its alignment, and the offsets of a struct's members."""
    element, _, count = type_.rpartition("*")
    if element:
        size, align, _ = layout(element, structs)
        return size * int(count), align, []
    if type_ not in structs:
        size = {"half": 2, "float": 4, "double": 8}.get(type_) or (8 if "p" in type_ else int(type_[1:]) // 8)
        return size, size, []
    end, widest, offsets = 0, 1, []
    for size, align, _ in (layout(member, structs) for member in structs[type_]):
        offsets.append(end + -end % align)
        end, widest = offsets[-1] + size, max(widest, align)
    return end + -end % widest, widest, offsets


def _split(text):
    return [part.strip() for part in re.findall(r"(?:<.*?>|\(.*?\)|[^,])+", text)]


def _op(line, structs):
    result, name, rest = re.fullmatch(r"\s+(?:(%\w+) = )?([fi]cmp \w+|\w+) ?(.*)", line).groups("")
    op = Op(name, result, rest.partition(" ")[0].rstrip(","), [], re.findall(r"label (%\d+)", rest))
    if name == "phi":
        pairs = re.findall(r"\[ (.*?), (%\d+) \]", rest)
        op.args, op.labels = [(op.type, value) for value, _ in pairs], [label for _, label in pairs]
        return op
    if name == "call":
        op.type, symbol, rest = re.fullmatch(r"(.*) @([\w.]+)\((.*)\)", rest).groups()
        if found := re.fullmatch(r"_Z(\d+)(.*)", symbol):
            name, types = found[2][: int(found[1])], found[2][int(found[1]) :]
            op.name, op.unsigned = name, bool(re.match(r"(Dv\d+_)?[hjmt]", types))
        else:
            op.name = name = symbol.split(".")[1]
    elif " to " in rest:
        rest, op.type = rest.split(" to ")
    elif name in ("load", "getelementptr"):
        rest = rest.partition(", ")[2]
    for part in _split(re.sub(r"label %\d+|[][]|^void$", "", rest) * (name != "alloca")):
        if part:
            typed = re.match(r"([\w%.*]+) (?!\()(.*)", part)
            op.args.append(typed.groups() if typed else (op.args[0][0], part))
    if name == "getelementptr":
        type_, op.type, op.address = f"{op.type}*1", op.args[0][0], [(*op.args[0], 1)]
        for kind, index in op.args[1:]:
            if type_ in structs:
                op.address.append(("i64", str(layout(type_, structs)[2][int(index)]), 1))
                type_ = structs[type_][int(index)]
            else:
                type_ = type_.rpartition("*")[0]
                op.address.append((kind, index, layout(type_, structs)[0]))
    elif name == "select":
        op.type = op.args[1][0]
    elif found := re.match(r"v?(load|store)(?:a?_(half))?(\d*)|atom", name):
        op.name, op.type = found[1] or name, op.args[0][0] if found[1] == "store" else op.type
        op.width = 2 * int(found[3] or 1) if found[2] else layout(op.type, structs)[0]
        op.address = [(*op.args.pop(-1 if found[1] else 0), 1)]
        if name[0] == "v":
            op.address.append((*op.args.pop(), op.width))
    return op


def _order(blocks, inside):
    """The first of `inside` leads. Jumps to it are left out, so the cycles that remain are inner loops."""
    after = {label: [to for to in blocks[label][-1].labels if to in inside[1:]] for label in inside}
    reached = {}
    for label in inside:
        reached[label] = seen = [label]
        for one in seen:
            seen += [to for to in dict.fromkeys(after[one]) if to not in seen]
    # A search from the lead meets each loop at its header first.
    cycles = {}
    for label in reached[inside[0]]:
        cycles[label] = tuple(
            one for one in reached[inside[0]] if one in reached[label] and label in reached[one]
        )
    sorter = TopologicalSorter({cycle: [] for cycle in cycles.values()})
    for label, cycle in cycles.items():
        for to in after[label]:
            if to not in cycle:
                sorter.add(cycles[to], cycle)
    return [
        _order(blocks, cycle) if len(cycle) > 1 or cycle[0] in after[cycle[0]] else cycle[0]
        for cycle in sorter.static_order()
    ]
