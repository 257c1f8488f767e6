"""Builds kernels, as few programs as possible, and remembers them for the session."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import cast

from microbench.base.errors import DeviceError
from microbench.opencl.binding import cl, driver_errors
from microbench.plan import Kernel, program_source

_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)", re.MULTILINE)


class Programs:
    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self._context, self._device = context, device
        self._built: dict[Kernel, tuple[cl.Program, str]] = {}
        self._whole: dict[object, cl.Program] = {}
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def build(self, kernels: Iterable[Kernel]) -> float:
        """Build those that are new, together unless they are whole programs. Returns the seconds taken."""
        if not (new := self._new(kernels)):
            return 0.0
        start = perf_counter()
        for kernel in (kernel for kernel in new if kernel.entry):
            if (key := (kernel.source, kernel.options)) not in self._whole:
                with ExitStack() as links:
                    options = [_spelt(option, links) for option in kernel.options]
                    self._whole[key] = self._program([kernel], kernel.source, ["-w", *options])
            self._built[kernel] = self._whole[key], kernel.entry
        if parts := self._new(new):
            unique = _with_unique_names(parts)
            program = self._program(parts, program_source(unique), self._options)
            self._built |= {
                kernel: (program, named.name) for kernel, named in zip(parts, unique, strict=True)
            }
        return perf_counter() - start

    def _program(self, kernels: Sequence[Kernel], source: str, options: list[str]) -> cl.Program:
        with driver_errors(f"building {', '.join(kernel.name for kernel in kernels[:5])}"):
            built: cl.Program = cl.Program(self._context, source).build(options)
        return built

    def build_unrelated(self, kernels: Iterable[Kernel]) -> None:
        """Like `build`, but halves the set where it clashes or fails, and leaves a faulty kernel unbuilt."""
        new = self._new(kernels)
        if len(new) == 1 or not _macros_clash([kernel for kernel in new if not kernel.entry]):
            with suppress(DeviceError):
                self.build(new)
                return
        if len(new) > 1:
            self.build_unrelated(new[: len(new) // 2])
            self.build_unrelated(new[len(new) // 2 :])

    def instance(self, kernel: Kernel) -> cl.Kernel:
        """A new kernel object, with arguments of its own."""
        return cl.Kernel(*self._built[kernel])

    def group_limit(self, kernel: Kernel) -> int:
        """The most work-items that a group of this built kernel may have."""
        with driver_errors(f"asking for the limits of {kernel.name}"):
            query = cl.kernel_work_group_info.WORK_GROUP_SIZE
            return cast(int, self.instance(kernel).get_work_group_info(query, self._device))

    def _new(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        return [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._built]


def _spelt(option: str, links: ExitStack) -> str:
    """Drivers split their options at spaces, and PoCL finds no folder that is in quotes."""
    if not re.search(r"\s", option):
        return option
    if not option.startswith("-I"):
        return f'{option[:2]} "{option[2:]}"'
    link = Path(links.enter_context(TemporaryDirectory()), "included")
    link.symlink_to(option[2:])
    return f"-I{link}"


def _macros_clash(kernels: Sequence[Kernel]) -> bool:
    """Redefining a macro is only a warning, so the compiler would not refuse it.

    One text may define a macro twice, in the arms of an `#if`.
    """
    meanings: dict[str, list[str]] = {}
    for text in {text for kernel in kernels for text in (*kernel.needs, kernel.source)}:
        found = _MACRO.findall(text)
        for name, _ in found:
            own = [body for other, body in found if other == name]
            if meanings.setdefault(name, own) != own:
                return True
    return False


def _with_unique_names(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The first kernel of each name keeps it, so that a profiler shows the plan's names where it can."""
    seen: set[str] = set()
    unique = []
    for number, kernel in enumerate(kernels):
        name = f"{kernel.name}_twin{number}" if kernel.name in seen else kernel.name
        seen.add(name)
        source = re.sub(rf"\b{re.escape(kernel.name)}(?=\s*\()", name, kernel.source, count=1)
        unique.append(replace(kernel, name=name, source=source))
    return unique
