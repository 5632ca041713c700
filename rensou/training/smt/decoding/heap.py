"""An array-based binary min-heap. The caller tracks its size."""

import numpy as np

from rensou.training.smt.kernels import RecordArray, jit_subroutine, make_record_dtype

HEAP_ENTRY_DTYPE = make_record_dtype(key=np.float64, item=np.int64)


@jit_subroutine
def push_item(heap: RecordArray, size: int, key: float, item: int) -> None:
    """Insert `item` into a heap of `size` entries."""
    index = size
    while index > 0 and heap[(index - 1) >> 1].key > key:
        parent = (index - 1) >> 1
        heap[index].key, heap[index].item = heap[parent].key, heap[parent].item
        index = parent
    heap[index].key, heap[index].item = key, item


@jit_subroutine
def replace_min(heap: RecordArray, size: int, key: float, item: int) -> None:
    index, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1].key < heap[child].key
        if heap[child].key >= key:
            break
        heap[index].key, heap[index].item = heap[child].key, heap[child].item
        index, child = child, 2 * child + 1
    heap[index].key, heap[index].item = key, item


@jit_subroutine
def pop_min(heap: RecordArray, size: int) -> int:
    """Remove and return the item with the minimum key from a heap of `size` entries."""
    item: int = heap[0].item
    replace_min(heap, size - 1, heap[size - 1].key, heap[size - 1].item)
    return item
