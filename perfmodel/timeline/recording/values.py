"""How the lines of a recording spell shapes, with their arguments, code and data, and the uses of buffers."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from perfmodel.timeline.recording.header import LARGEST
from perfmodel.timeline.timeline import Argument, Code, LaunchShape, Use

Line = tuple[str, list[Any]]
UNFINISHED, FAILED, BAD = "unfinished", "failed", "bad"
T = TypeVar("T")

_MODES = {"": (False, False), "r": (True, False), "w": (False, True), "rw": (True, True)}


class BadValue(ValueError):
    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause}.{hint}")


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < LARGEST


def numbered(items: Sequence[T], number: int, what: str, where: str = "no line above defines") -> T:
    if type(number) is not int or not 0 <= number < len(items):
        raise BadValue(f"{where} {what} {str(number)[:40]}")
    return items[number]


def spelt(value: Argument) -> object:
    if isinstance(value, Use):
        return [*value[:3], "r" * value.reads + "w" * value.writes, *value.image]
    return value.hex() if isinstance(value, bytes) else value


def use_of(values: Sequence[Any]) -> Use:
    buffer, offset, nbytes, mode, *image = values
    if not all(map(is_count, (buffer, offset, nbytes, *image))) or mode not in _MODES:
        raise BadValue('a buffer\'s use is not its number, an offset, a size and "r", "w", "rw" or ""')
    return Use(buffer, offset, nbytes, *_MODES[mode], tuple(image))


class ShapeWriter:
    """Each distinct shape, code and piece of data is written once, and numbered from 0."""

    def __init__(self) -> None:
        self._shapes: dict[tuple[str, LaunchShape, bool], int] = {}
        self._codes: dict[Code, int] = {}
        self._data: dict[bytes, int] = {}

    def add(self, name: str, shape: LaunchShape, is_known: bool) -> tuple[int, list[Line]]:
        """Its number, and the lines that must precede its use. `is_known` is said of its arguments."""
        if (key := (name, shape, is_known)) in self._shapes:
            return self._shapes[key], []
        number = self._shapes[key] = len(self._shapes)
        lines = list(self._new_parts(shape))
        values = [number, name, shape.global_size, shape.local_size, shape.buffer_bytes]
        values += [[scalar.hex() for scalar in shape.scalars], shape.global_offset]
        values.append(list(map(spelt, shape.arguments)) if is_known else None)
        if shape.code:
            values += [self._codes[shape.code], [[place, self._data[data]] for place, data in shape.data]]
        return number, [*lines, ("shape", values)]

    def _new_parts(self, shape: LaunchShape) -> Iterator[Line]:
        if shape.code and shape.code not in self._codes:
            number = self._codes[shape.code] = len(self._codes)
            yield "code", [number, shape.code.options, shape.code.text]
        for _, data in shape.data:
            if data not in self._data:
                number = self._data[data] = len(self._data)
                yield "data", [number, b64encode(data).decode()]


class ShapeReader:
    """`shapes` has each one's kernel, and the uses of its arguments."""

    def __init__(self) -> None:
        self.shapes: list[tuple[str, LaunchShape, tuple[Use, ...] | None]] = []
        self._codes: list[Code] = []
        self._data: list[bytes] = []
        self._shared: dict[Any, Any] = {}

    def add_code(self, number: int, options: list[str], text: str) -> None:
        _check_next(number, self._codes, "code")
        if isinstance(options, str) or not all(isinstance(own, str) for own in (text, *options)):
            raise BadValue("code is a number, a list of options and a text")
        self._codes.append(Code(text, tuple(options)))

    def add_data(self, number: int, text: str) -> None:
        _check_next(number, self._data, "data")
        self._data.append(b64decode(text, validate=True))

    def add_shape(
        self,
        number: int,
        name: str,
        global_size: list[int],
        local_size: list[int],
        buffer_bytes: list[int],
        scalars: list[str],
        offset: Sequence[int] = (),
        given: list[Any] | None = None,
        code: int | None = None,
        data: Sequence[tuple[int, int]] = (),
    ) -> None:
        _check_next(number, self.shapes, "shape")
        sizes = global_size, local_size, buffer_bytes, offset
        if not (isinstance(name, str) and all(map(is_count, chain(*sizes))) and isinstance(scalars, list)):
            raise ValueError
        share = self._shared.setdefault
        grid, group, buffers, first = (share(own, own) for own in map(tuple, sizes))
        arguments = tuple(share(own, own) for own in map(_argument, given or ()))
        held = tuple((place, numbered(self._data, own, "data")) for place, own in data)
        if not all(isinstance(numbered(arguments, place, "argument", "it has no"), Use) for place, _ in held):
            raise BadValue("this shape has data for an argument that is no buffer")
        shape = LaunchShape(
            *(grid, group, buffers, tuple(map(bytes.fromhex, scalars)), first, arguments),
            None if code is None else numbered(self._codes, code, "code"),
            held,
        )
        uses = tuple(dict.fromkeys(own for own in arguments if isinstance(own, Use)))
        self.shapes.append((share(name, name), shape, None if given is None else share(uses, uses)))


def _check_next(number: int, items: Sequence[object], what: str) -> None:
    if number != len(items):
        raise BadValue(f"{what} {len(items)} should come next")


def _argument(value: Any) -> Argument:
    if isinstance(value, str):
        return bytes.fromhex(value)
    return value if value is None or is_count(value) else use_of(value)
