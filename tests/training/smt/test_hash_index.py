import numpy as np

from rensou.training.smt import hash_index


def test_ids_follow_insertion_order_across_resizes(monkeypatch):
    monkeypatch.setattr(hash_index, "_BLOCK_SIZE", 50)
    rng, table, expected = np.random.default_rng(0), hash_index.HashIndex(), {}
    for size in (0, 1, 30, 3000):
        keys = hash_index.pack_keys(rng.integers(0, 40, size), rng.integers(2**31 - 40, 2**31, size))
        assert table.add_keys(keys).tolist() == [expected.setdefault(key, len(expected)) for key in keys.tolist()]
    assert table.make_compact_copy().keys.tolist() == list(expected)


def test_decode_trie_returns_inserted_phrases():
    trie, words = hash_index.create_trie(), np.array([0, 1, 2, 0, 1], np.int32)
    nodes = hash_index.add_phrases(trie, words, np.array([0, 3, 1, 0]), np.array([2, 2, 3, 1]))
    assert [hash_index.decode_trie(trie.keys, ["a", "b", "c"])[node] for node in nodes] == ["a b", "a b", "b c a", "a"]
    assert nodes[0] == nodes[1]
