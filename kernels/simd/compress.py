"""Indexing the nonzero elements, eight at a time and with no branch on their values."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..workspace import GROUP
from .vector import FLOAT, INT32
from .views import INDEX, View, index, item_address, primitive, row_type

_BYTE = ir.IntType(8)
_VALUES, _INDICES, _BYTES = (ir.VectorType(kind, GROUP) for kind in (FLOAT, INT32, _BYTE))
# For each byte, the positions of its set bits, and then of the others.
_ORDERS = bytes(j for bits in range(256) for j in sorted(range(8), key=lambda j: ~bits >> j & 1))


def _load_group(builder: Any, row: View, left: Any) -> ir.Value:
    """With zeros past the row's end."""
    n_remaining, group = builder.sub(row.columns, left), cgutils.alloca_once(builder, _VALUES)
    with builder.if_else(builder.icmp_signed(">=", n_remaining, INDEX(GROUP))) as (whole, partial):
        with whole:
            builder.store(row.load(0, left, _VALUES), group)
        with partial:
            values = _VALUES(None)
            for j in range(GROUP):
                exists = builder.icmp_signed(">", n_remaining, INDEX(j))
                column = builder.select(exists, builder.add(left, INDEX(j)), left)
                value = builder.load(row.address(0, column), typ=FLOAT)
                value = builder.select(exists, value, FLOAT(0))
                values = builder.insert_element(values, value, INT32(j))
            builder.store(values, group)
    return builder.load(group)


@primitive(index, row_type, index, types.int32[::1], types.float32[::1], index)
def append_nonzeros(
    builder: Any, row: View, left: Any, indices: Any, values: Any, count: Any
) -> ir.Value:
    """Append those of row[left : left + GROUP] to lists of `count` entries, and return the count.

    The lists need capacity for a whole group.
    """
    group = _load_group(builder, row, left)
    bits = builder.bitcast(builder.fcmp_unordered("!=", group, _VALUES(None)), _BYTE)
    table = row.context.insert_const_bytes(builder.module, _ORDERS)
    entry = builder.gep(builder.bitcast(table, _BYTES.as_pointer()), [builder.zext(bits, INDEX)])
    order = builder.zext(builder.load(entry, align=1, typ=_BYTES), _INDICES)
    nonzeros, offsets = _VALUES(None), _INDICES(None)
    for j in map(INT32, range(GROUP)):  # LLVM makes one permutation of these
        value = builder.extract_element(group, builder.extract_element(order, j))
        nonzeros = builder.insert_element(nonzeros, value, j)
        offsets = builder.insert_element(offsets, builder.trunc(left, INT32), j)
    for array, items in (values, nonzeros), (indices, builder.add(offsets, order)):
        address = builder.bitcast(item_address(builder, array, count), items.type.as_pointer())
        builder.store(items, address, align=4)
    return builder.add(count, builder.ctpop(builder.zext(bits, INDEX)))
