"""A pure-Python reference for the log-linear model. It reads the exported files and shares no code with the decoder."""

import math
from collections import defaultdict


class ArpaModel:
    def __init__(self, path):
        lines = path.read_text(encoding="utf-8").splitlines()
        self.header_counts = [int(line.split("=")[1]) for line in lines if line.startswith("ngram ")]
        self.order = len(self.header_counts)
        rows = [line.split("\t") for line in lines if "\t" in line]
        self.log_probs = {tuple(row[1].split()): float(row[0]) * math.log(10) for row in rows}
        self.backoffs = {tuple(row[1].split()): float(row[2]) * math.log(10) for row in rows if len(row) > 2}
        self.words = [ngram[0] for ngram in self.log_probs if len(ngram) == 1]

    def score_word(self, history, word):
        ngram = tuple(token if (token,) in self.log_probs else "<unk>" for token in (*history, word))[-self.order :]
        if ngram in self.log_probs:
            return self.log_probs[ngram]
        return self.backoffs.get(ngram[:-1], 0) + self.score_word(ngram[1:-1], word)

    def score_sequence(self, words, history=()):
        return sum(self.score_word((*history, *words[:position]), word) for position, word in enumerate(words))


def read_moses_table(path):
    table = defaultdict(dict)
    for line in path.read_text(encoding="utf-8").splitlines():
        source, target, scores = line.split(" ||| ")
        table[tuple(source.split())][tuple(target.split())] = [math.log(float(score)) for score in scores.split()]
    return table


class ReferenceDecoder:
    """A decoder for one source sentence. A derivation is a list of (source start, source end, target words)."""

    def __init__(self, model, export_directory, source):
        model.export_model(export_directory)
        self.weights, self.settings, self.source = model.decoder.weights, model.decoder.settings, tuple(source)
        self.phrase_table = read_moses_table(export_directory / "phrase-table")
        self.reordering_table = read_moses_table(export_directory / "reordering-table")
        self.arpa = ArpaModel(export_directory / "lm.arpa")
        spans = [(start, end) for end in range(len(source) + 1) for start in range(end)]
        self.options = {span: self._collect_options(*span) for span in spans}

    def _collect_options(self, start, end):
        targets = list(self.phrase_table[self.source[start:end]]) or [self.source[start:end]] * (end - start == 1)
        return sorted(targets, key=lambda target: -self._estimate_score(start, end, target))[
            : self.settings.table_limit
        ]

    def _compute_phrase_features(self, start, end, target):
        values = [0.0] * 16
        values[12:14] = -len(target), 1
        if scores := self.phrase_table[self.source[start:end]].get(target):
            values[:4], values[14] = scores, -sum(word in self.source for word in target)
        else:
            values[15] = -100
        return values

    def _estimate_score(self, start, end, target):
        lm_score = self.arpa.score_sequence(target)
        return self.weights @ self._compute_phrase_features(start, end, target) + self.weights[10] * lm_score

    def _get_reordering_scores(self, start, end, target):
        return self.reordering_table[self.source[start:end]].get(target, [0] * 6)

    def compute_features(self, derivation):
        phrase_features = (self._compute_phrase_features(*phrase) for phrase in derivation)
        values = [sum(column) for column in zip(*phrase_features, strict=True)]
        for previous, phrase in zip([None, *derivation], derivation, strict=False):
            jump = phrase[0] - (previous[1] if previous else 0)
            orientation = 0 if jump == 0 else 1 if previous and phrase[1] == previous[0] else 2
            values[4 + orientation] += self._get_reordering_scores(*phrase)[orientation]
            values[7 + orientation] += self._get_reordering_scores(*previous)[3 + orientation] if previous else 0
            values[11] -= abs(jump)
        is_complete = not self._get_uncovered_positions(derivation)
        values[10] = self.arpa.score_sequence(get_target_words(derivation) + ("</s>",) * is_complete, ["<s>"])
        return values

    def compute_score(self, derivation):
        return self.weights @ self.compute_features(derivation)

    def _get_uncovered_positions(self, derivation):
        return frozenset(range(len(self.source))).difference(*(range(start, end) for start, end, _ in derivation))

    def _iter_expansions(self, derivation):
        uncovered, limit = self._get_uncovered_positions(derivation), self.settings.distortion_limit
        previous_end = derivation[-1][1] if derivation else 0
        for (start, end), targets in self.options.items():
            is_reachable = uncovered >= set(range(start, end)) and abs(start - previous_end) <= limit
            if is_reachable and (start == min(uncovered) or end - min(uncovered) <= limit):
                yield from ([*derivation, (start, end, target)] for target in targets)

    def iter_derivations(self, derivation=()):
        if not self._get_uncovered_positions(derivation):
            yield derivation
        for expansion in self._iter_expansions(derivation):
            yield from self.iter_derivations(expansion)

    def _compute_future_score(self, uncovered):
        if not uncovered:
            return 0.0
        return max(
            self._estimate_score(start, end, target) + self._compute_future_score(uncovered - set(range(start, end)))
            for (start, end), targets in self.options.items()
            if start == min(uncovered) and uncovered >= set(range(start, end))
            for target in targets
        )

    def _compute_pruning_score(self, derivation):
        return self.compute_score(derivation) + self._compute_future_score(self._get_uncovered_positions(derivation))

    def _get_recombination_key(self, derivation):
        words = ("<s>", *get_target_words(derivation))
        history = tuple(word if (word,) in self.arpa.log_probs else "<unk>" for word in words)
        while history and not any(ngram[:-1] == history for ngram in self.arpa.log_probs):
            history = history[1:]
        reordering_next = tuple(self._get_reordering_scores(*derivation[-1])[3:])
        return self._get_uncovered_positions(derivation), history, derivation[-1][:2], reordering_next

    def run_beam_search(self, beam):
        """Return the best score when every expansion is scored before each stack is recombined and pruned."""
        stacks = [[] for _ in range(len(self.source) + 1)]
        for covered_count, stack in enumerate(stacks[:-1]):
            best_by_state = {}
            for hypothesis in sorted(stack, key=self._compute_pruning_score, reverse=True):
                best_by_state.setdefault(self._get_recombination_key(hypothesis), hypothesis)
            for hypothesis in list(best_by_state.values())[:beam] if covered_count else [[]]:
                for expansion in self._iter_expansions(hypothesis):
                    stacks[len(self.source) - len(self._get_uncovered_positions(expansion))].append(expansion)
        return max(map(self.compute_score, stacks[-1]))


def get_target_words(derivation):
    return tuple(word for _, _, target in derivation for word in target)
