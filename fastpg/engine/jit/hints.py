"""The LLVM behind `unroll` and `never_inline` of `kernels.lanes`."""

import re
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils


def unroll(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.function.unrolls = True
    return context.get_dummy_value()


def never_inline(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.function.attributes.discard("alwaysinline")
    builder.function.attributes.add("noinline")
    return context.get_dummy_value()


def mark_loops(module: Any) -> None:
    """Attach the request to unroll to the outermost loops of the functions that made it."""
    for function in module.functions:
        jumps = list(_backward_jumps(function)) if getattr(function, "unrolls", False) else []
        for block, header in jumps:
            if not any(_offset(h) < _offset(header) <= _offset(b) for b, h in jumps):
                _mark(module, block, header)


def _backward_jumps(function: Any) -> Iterator[tuple[Any, Any]]:
    for block in function.blocks:
        for target in block.terminator.operands:
            begins = isinstance(target, ir.Block) and re.fullmatch(r"B\d+", target.name)
            if begins and _offset(target) <= _offset(block):
                yield block, target


def _offset(block: Any) -> int:
    """Numba names blocks after their place in the bytecode."""
    return int(found[1]) if (found := re.match(r"B(\d+)", block.name)) else -1


def _mark(module: Any, block: Any, header: Any) -> None:
    # A block that holds only the jump would be merged away, and the request with it.
    builder = ir.IRBuilder(block)
    builder.position_before(block.terminator)
    prototype = ir.FunctionType(ir.VoidType(), [])
    builder.call(cgutils.get_or_insert_function(module, prototype, "llvm.sideeffect"), [])
    node = module.add_metadata([header.parent.name, header.name])
    node.operands = (node, module.add_metadata(["llvm.loop.unroll.full"]))
    block.terminator.set_metadata("llvm.loop", node)
