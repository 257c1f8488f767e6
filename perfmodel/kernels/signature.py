"""What a compiled kernel takes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from microbench.base.errors import InputError
from perfmodel.kernels.cache import file_digest
from perfmodel.kernels.flow import Flow
from perfmodel.kernels.ir import Formal
from perfmodel.kernels.request import Parameter, Signature

_LOCAL = "3"
_OF_GROUPS = re.compile("local|group|barrier")
_DTYPES = {"half": "float16", "float": "float32", "double": "float64"}
_INTEGERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64"}
_IMAGES = ("image1d_t", "image2d_t", "image3d_t")


def signature_of(flow: Flow, included: Sequence[str]) -> Signature:
    function = flow.function
    return Signature(
        tuple(_parameter(formal, flow) for formal in function.formals),
        function.place,
        function.required_local,
        any("double" in one.type for one in function.instructions()),
        any(_OF_GROUPS.search(one.callee) for one in function.instructions()) or bool(function.locals),
        tuple((path, file_digest(path)) for path in included),
    )


def _parameter(formal: Formal, flow: Flow) -> Parameter:
    function, names = flow.function, (formal.name, formal.type_name)
    element = re.findall(r"^(?:unsigned |u(?=char|short|int|long))?([a-z]*)(?:\d*\b|$)", formal.base_type)[:1]
    steers, writes = (formal.value,) in flow.steering, formal.value in flow.written
    reads = formal.value in flow.read
    if formal.base_type.startswith("image"):
        if formal.base_type not in _IMAGES:
            raise InputError(
                f"{function.place}: {formal.name} is an {formal.base_type}. Use {' or '.join(_IMAGES)}."
            )
        callees = {one.callee for one in function.instructions() if formal.value in one.operands}
        suffixes = {"imagei": "int32", "imageui": "uint32"}
        dtype = next((own for name in callees if (own := suffixes.get(name.partition("_")[2]))), "float32")
        return Parameter(*names, "image", dtype, steers=steers, writes=writes, reads=reads)
    if formal.base_type == "sampler_t":
        return Parameter(*names, "sampler")
    if formal.type == "ptr" and not formal.by_value:
        dtype = (_DTYPES | _INTEGERS).get("".join(element), "")
        is_local = formal.space == _LOCAL
        return Parameter(*names, "local" if is_local else "global", dtype, 0, (), steers, writes, reads=reads)
    type_ = formal.by_value or formal.type
    fields = tuple(
        (offset, _DTYPES.get(own) or f"int{8 * function.size(own)}") for offset, own in function.fields(type_)
    )
    steers |= formal.value in flow.steering
    return Parameter(
        *names, "value", "", function.size(type_), fields, steers, cycles=flow.cycles(formal.value)
    )
