"""Export in the text formats of Moses and SRILM: phrase table, reordering table, ARPA file and moses.ini."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rensou.storage.io.atomic import atomic_write
from rensou.training.smt.decoding.decoder import StackDecoder
from rensou.training.smt.features import (
    DISTORTION,
    LANGUAGE_MODEL,
    PHRASE_PENALTY,
    REORDERING_PREVIOUS,
    UNKNOWN_PENALTY,
    WORD_PENALTY,
)
from rensou.training.smt.hash_index import ROOT, decode_trie, unpack_keys
from rensou.training.smt.kernels import Float32Array
from rensou.training.smt.lm.language_model import SPECIAL_TOKENS, LanguageModel
from rensou.training.smt.phrases.phrase_table import PhraseTable
from rensou.training.smt.settings import MAX_PHRASE_LENGTH

# Moses's reserved characters, escaped as by its tokeniser.
_ESCAPES = str.maketrans({"&": "&amp;", "|": "&#124;", "<": "&lt;", ">": "&gt;", "[": "&#91;", "]": "&#93;"})


def export_moses(words: list[str], decoder: StackDecoder, output_directory: Path) -> list[Path]:
    escaped_words, table = [word.translate(_ESCAPES) for word in words], decoder.table
    lines_by_file = {
        "phrase-table": _format_table(table, table.pairs["scores"], escaped_words),
        "reordering-table": _format_table(table, table.reordering, escaped_words),
        "lm.arpa": _format_arpa(decoder.language_model, escaped_words),
        "moses.ini": _format_moses_ini(decoder),
    }
    for name, lines in lines_by_file.items():
        with (
            atomic_write(output_directory / name) as temp_path,
            temp_path.open("w", encoding="utf-8", newline="\n") as file,
        ):
            file.writelines(f"{line}\n" for line in lines)
    return [output_directory / name for name in lines_by_file]


def _format_table(table: PhraseTable, log_scores: Float32Array, words: list[str]) -> Iterator[str]:
    """Yield one line per phrase pair in `LC_ALL=C sort` order, which Moses's binarisers require."""
    sources, targets = decode_trie(table.source_keys, words), decode_trie(table.target_keys, words)
    offsets, target_nodes = table.offsets.tolist(), table.pairs["target"]
    score_format = " ".join(["%.6g"] * log_scores.shape[1])
    for node in sorted(np.flatnonzero(np.diff(table.offsets)).tolist(), key=lambda node: f"{sources[node]} |||"):
        rows = slice(offsets[node], offsets[node + 1])
        pairs = zip(target_nodes[rows].tolist(), np.exp(log_scores[rows], dtype=float).tolist(), strict=True)
        yield from sorted(
            f"{sources[node]} ||| {targets[target_node]} ||| {score_format % tuple(scores)}"
            for target_node, scores in pairs
        )


def _format_arpa(model: LanguageModel, words: list[str]) -> Iterator[str]:
    texts, ngrams = decode_trie(model.keys, [*words, *SPECIAL_TOKENS]), model.ngrams
    contexts = unpack_keys(model.keys)[0]
    nodes_by_order = [np.flatnonzero(contexts == ROOT)]
    for _ in range(1, model.order):
        nodes_by_order.append(np.flatnonzero(np.isin(contexts, nodes_by_order[-1])))
    # Source-only words are scored as <unk>, and are excluded from the unigram distribution.
    unigram_nodes = nodes_by_order[0]
    unigram_scores = ngrams["probability"][unigram_nodes]
    is_target_word = unigram_scores != unigram_scores[model.vocabulary_size]
    nodes_by_order[0] = unigram_nodes[is_target_word | (unigram_nodes > model.vocabulary_size)]
    yield "\\data\\"
    yield from (f"ngram {order}={len(nodes)}" for order, nodes in enumerate(nodes_by_order, 1))
    for order, nodes in enumerate(nodes_by_order, 1):
        yield f"\n\\{order}-grams:"
        columns = ((ngrams[name][nodes] / math.log(10)).tolist() for name in ("probability", "backoff"))
        for node, log_probability, backoff in zip(nodes.tolist(), *columns, strict=True):
            yield f"{log_probability:.7g}\t{texts[node]}" + (f"\t{backoff:.7g}" if order < model.order else "")
    yield "\n\\end\\"


def _format_moses_ini(decoder: StackDecoder) -> Iterable[str]:
    settings, weights = decoder.settings, [f"{weight:.7g}" for weight in decoder.weights]
    factors = "input-factor=0 output-factor=0"
    return [
        "[input-factors]\n0\n\n[mapping]\n0 T 0\n",
        f"[distortion-limit]\n{settings.distortion_limit}\n",
        f"[stack]\n{settings.beam}\n",
        f"[max-phrase-length]\n{MAX_PHRASE_LENGTH}\n",
        "[feature]\nUnknownWordPenalty\nWordPenalty\nPhrasePenalty\nDistortion",
        f"PhraseDictionaryMemory name=TranslationModel0 num-features=4 path=phrase-table {factors}"
        f" table-limit={settings.table_limit}",
        f"LexicalReordering name=LexicalReordering0 num-features=6 path=reordering-table {factors}"
        " type=wbe-msd-bidirectional-fe-allff",
        f"KENLM name=LM0 factor=0 path=lm.arpa order={decoder.language_model.order}\n",
        "[weight]",
        f"UnknownWordPenalty0= {weights[UNKNOWN_PENALTY]}",
        f"WordPenalty0= {weights[WORD_PENALTY]}",
        f"PhrasePenalty0= {weights[PHRASE_PENALTY]}",
        f"Distortion0= {weights[DISTORTION]}",
        f"TranslationModel0= {' '.join(weights[:REORDERING_PREVIOUS])}",
        f"LexicalReordering0= {' '.join(weights[REORDERING_PREVIOUS:LANGUAGE_MODEL])}",
        f"LM0= {weights[LANGUAGE_MODEL]}",
    ]
