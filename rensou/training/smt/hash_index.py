"""An open-addressing hash table that assigns consecutive IDs to integer pairs in insertion order.

With (parent node, word) as the key it is a trie, which stores n-grams and phrases.
"""

import numpy as np
from numpy.typing import NDArray

from rensou.training.smt.kernels import Int32Array, Int64Array, jit_inline, jit_kernel

NOT_FOUND = -1
ROOT = 0
_LOW_32_BITS = (1 << 32) - 1
_BLOCK_SIZE = 1 << 20


def pack_keys(high: NDArray[np.integer], low: NDArray[np.integer]) -> Int64Array:
    return high.astype(np.int64) << 32 | low


def unpack_keys(keys: Int64Array) -> tuple[Int32Array, Int32Array]:
    return (keys >> 32).astype(np.int32), (keys & _LOW_32_BITS).astype(np.int32)


@jit_inline
def unpack_key(key: int) -> tuple[int, int]:
    return key >> 32, key & _LOW_32_BITS


@jit_inline
def _find_slot(slots: Int32Array, keys: Int64Array, key: int) -> int:
    """Return the slot that contains `key`, or the first empty slot of its linear probe sequence."""
    mask = len(slots) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while slots[slot] != NOT_FOUND and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@jit_inline
def find_id(slots: Int32Array, keys: Int64Array, high: int, low: int) -> int:
    """Return the ID of the key (`high`, `low`), or NOT_FOUND."""
    key_id: int = slots[_find_slot(slots, keys, high << 32 | low)]
    return key_id


@jit_kernel
def _insert_keys(slots: Int32Array, keys: Int64Array, size: int, new_keys: Int64Array, ids: Int32Array) -> int:
    for index in range(len(new_keys)):
        slot = _find_slot(slots, keys, new_keys[index])
        if slots[slot] == NOT_FOUND:
            slots[slot] = size
            keys[size] = new_keys[index]
            size += 1
        ids[index] = slots[slot]
    return size


class HashIndex:
    def __init__(self) -> None:
        self.slots = np.full(2, NOT_FOUND, np.int32)
        self._keys = np.empty(1, np.int64)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Int64Array:
        return self._keys[: self._size]

    def add_keys(self, keys: Int64Array) -> Int32Array:
        """Insert the missing `keys`, and return the ID of every key."""
        ids = np.empty(len(keys), np.int32)
        for start in range(0, len(keys), _BLOCK_SIZE):
            block = keys[start : start + _BLOCK_SIZE]
            self._reserve_capacity(self._size + len(block))
            self._size = _insert_keys(self.slots, self._keys, self._size, block, ids[start : start + _BLOCK_SIZE])
        return ids

    def make_compact_copy(self) -> "HashIndex":
        """Return an index with the same IDs, without the capacity that was reserved for duplicate keys."""
        index = HashIndex()
        index.add_keys(self.keys)
        return index

    def _reserve_capacity(self, size: int) -> None:
        if size > len(self._keys):
            old_keys, capacity = self.keys, 1 << (size - 1).bit_length()
            self.slots, self._keys = np.full(2 * capacity, NOT_FOUND, np.int32), np.empty(capacity, np.int64)
            _insert_keys(self.slots, self._keys, 0, old_keys, np.empty(len(old_keys), np.int32))


def create_trie() -> HashIndex:
    trie = HashIndex()
    trie.add_keys(np.array([-1], np.int64))  # ROOT, under a sentinel key that no (node, word) pair produces
    return trie


def add_phrases(trie: HashIndex, words: Int32Array, starts: Int64Array, lengths: NDArray[np.integer]) -> Int32Array:
    """Insert each phrase `words[start : start + length]` into `trie`, and return its node."""
    nodes = np.full(len(starts), ROOT, np.int32)
    rows = np.arange(len(starts))
    for depth in range(lengths.max(initial=0)):
        rows = rows[lengths[rows] > depth]
        nodes[rows] = trie.add_keys(pack_keys(nodes[rows], words[starts[rows] + depth]))
    return nodes


def decode_trie(keys: Int64Array, words: list[str]) -> list[str]:
    """Return the space-separated phrase of every trie node."""
    texts = [""]
    for parent, word_id in zip(*(column.tolist() for column in unpack_keys(keys[1:])), strict=True):
        texts.append(f"{texts[parent]} {words[word_id]}" if parent != ROOT else words[word_id])
    return texts
