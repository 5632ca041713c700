"""The trained SMT model: maps tokens to word IDs, runs the decoder and builds replies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rensou.schemas.errors import InputError
from rensou.training.interfaces import (
    MAX_INPUT_WORDS,
    ExplainedPhrase,
    Explanation,
    FeatureScore,
    Prompt,
    Reply,
    ReplyOptions,
)
from rensou.training.smt.decoding.closed_set import EVIDENCE_SIZE, ClosedResponseSet
from rensou.training.smt.decoding.decoder import KBestList, StackDecoder
from rensou.training.smt.export import export_moses
from rensou.training.smt.features import FEATURE_NAMES
from rensou.training.smt.kernels import map_in_threads


class SmtModel:
    def __init__(self, words: list[str], decoder: StackDecoder, response_set: ClosedResponseSet | None = None) -> None:
        self.words, self.decoder, self.response_set = words, decoder, response_set
        self._word_ids = {word: word_id for word_id, word in enumerate(words)}

    def generate_replies(self, prompts: Sequence[Prompt], options: ReplyOptions) -> list[list[Reply]]:
        decoder = self.decoder
        if options.beam is not None:
            decoder = replace(decoder, settings=replace(decoder.settings, beam=options.beam))
        decoder_options = replace(options, k=max(options.k, EVIDENCE_SIZE)) if self.response_set else options
        # Every candidate is translated, and the replies are merged by score (the paper's Figure 4).
        candidates = [indexed for prompt in prompts for indexed in enumerate(prompt.candidates)]
        results = iter(
            map_in_threads(lambda indexed: self._translate_candidate(decoder, decoder_options, *indexed), candidates)
        )
        return [
            self._select_replies([reply for _ in prompt.candidates for reply in next(results)], options.k)
            for prompt in prompts
        ]

    def export_model(self, output_directory: Path) -> list[Path]:
        return export_moses(self.words, self.decoder, output_directory)

    def _select_replies(self, hypotheses: list[Reply], k: int) -> list[Reply]:
        if self.response_set and hypotheses and (replies := self.response_set.select_replies(hypotheses, k)):
            return replies
        return _select_k_best(hypotheses, k)

    def _translate_candidate(
        self, decoder: StackDecoder, options: ReplyOptions, candidate_index: int, source: Sequence[str]
    ) -> list[Reply]:
        if not 1 <= len(source) <= MAX_INPUT_WORDS:
            raise InputError(f"The utterance has {len(source)} words: the length must be 1 to {MAX_INPUT_WORDS}.")
        # An unknown word's ID is the bitwise complement of its first position in `source`.
        source_ids = [self._word_ids[token] if token in self._word_ids else ~source.index(token) for token in source]
        kbest = decoder.translate_sentence(np.array(source_ids, np.int32), options.k)
        replies = []
        for rank, score in enumerate(kbest.scores.tolist()):
            target_ids = kbest.targets[rank].tolist()
            target = tuple(self.words[word_id] if word_id >= 0 else source[~word_id] for word_id in target_ids)
            explanation = self._build_explanation(kbest, rank, source, target) if options.explain else None
            replies.append(Reply(target, score, candidate_index, explanation=explanation))
        return replies

    def _build_explanation(
        self, kbest: KBestList, rank: int, source: Sequence[str], target: tuple[str, ...]
    ) -> Explanation:
        phrases, offset = [], 0
        for start, end, target_length in kbest.get_segmentation(rank):
            phrases.append(ExplainedPhrase(tuple(source[start:end]), target[offset : offset + target_length], start))
            offset += target_length
        terms = zip(FEATURE_NAMES, kbest.features[rank].tolist(), self.decoder.weights.tolist(), strict=True)
        features = tuple(FeatureScore(name, value, weight) for name, value, weight in terms if weight)
        return Explanation(tuple(phrases), features)


def _select_k_best(replies: list[Reply], k: int) -> list[Reply]:
    """Return the `k` highest-scoring replies with distinct tokens."""
    best_by_tokens: dict[tuple[str, ...], Reply] = {}
    for reply in sorted(replies, key=lambda reply: -reply.score):
        best_by_tokens.setdefault(reply.tokens, reply)
    return list(best_by_tokens.values())[:k]
