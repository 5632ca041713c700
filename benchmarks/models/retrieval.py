"""Retrieval compared with scikit-learn's TF-IDF with cosine search, on one thread and by CPU time.

    python benchmarks/models/retrieval.py [DATA]

Without DATA it generates a corpus of the paper's largest size: 18,000 utterances, 50 candidates each, 276 responses.
Both systems start from tokens. The baseline uses character unigrams and bigrams. Its query is the mean of the
candidate vectors.
"""

import argparse
import itertools
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from rensou.training.data.corpus import Corpus
from rensou.training.data.loading import load_corpus
from rensou.training.interfaces import Prompt, ReplyOptions, TrainingJob
from rensou.training.retrieval.stage import RetrievalSettings, retrieval

QUERY_COUNT, BASELINE_BATCH_SIZE = 200, 20


def generate_guidance_rows(count, seed):
    vocabulary_rng, rng = random.Random(0), random.Random(seed)
    characters = [chr(code) for code in [*range(ord("ぁ"), ord("ん")), *range(0x4E00, 0x5200)]]
    words = [
        "".join(vocabulary_rng.choices(characters, 1 / np.arange(5, len(characters) + 5), k=2)) for _ in range(5000)
    ]
    topics = [(vocabulary_rng.sample(words[50:], 6), vocabulary_rng.sample(words, 10)) for _ in range(276)]
    for keywords, response in rng.choices(topics, k=count):
        utterance = rng.sample(keywords, 2) + rng.sample(words[:50], rng.randint(2, 6))
        yield [[rng.choice(words) if rng.random() < 0.2 else word for word in utterance] for _ in range(50)], response


def measure_cpu_time(function):
    start = time.process_time()
    return function(), time.process_time() - start


def run_rensou(corpus, prompts):
    with tempfile.TemporaryDirectory() as directory:
        _, training_seconds = measure_cpu_time(
            lambda: retrieval.train(TrainingJob(corpus, RetrievalSettings(), Path(directory)))
        )
        model = retrieval.load(Path(directory), "cpu")
        replies, query_seconds = measure_cpu_time(lambda: model.generate_replies(prompts, ReplyOptions()))
    return training_seconds, query_seconds, [list(kbest[0].tokens) for kbest in replies]


def run_baseline(corpus, prompts):
    texts = ["".join(words) for words in corpus.train.candidates.to_tokens(corpus.words)]
    vectoriser = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), dtype=np.float32)
    term_matrix, training_seconds = measure_cpu_time(lambda: vectoriser.fit_transform(texts).T.tocsr())

    def find_nearest(batch):
        vectors = [vectoriser.transform(["".join(words) for words in prompt.candidates]) for prompt in batch]
        means = scipy.sparse.vstack([scipy.sparse.csr_array(matrix.mean(0)) for matrix in vectors])
        return (means @ term_matrix).toarray().argmax(1)

    example_indices, query_seconds = measure_cpu_time(
        lambda: [
            find_nearest(prompts[start : start + BASELINE_BATCH_SIZE])
            for start in range(0, len(prompts), BASELINE_BATCH_SIZE)
        ]
    )
    pair_indices = corpus.train.candidate_pair_indices[np.concatenate(example_indices)]
    return training_seconds, query_seconds, corpus.train.responses.take(pair_indices).to_tokens(corpus.words)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?")
    data = parser.parse_args().data
    corpus = (
        load_corpus(data)
        if data
        else Corpus.from_tokens(generate_guidance_rows(18_000, 1), (), generate_guidance_rows(QUERY_COUNT, 2))
    )
    test = corpus.test.take(np.arange(min(QUERY_COUNT, len(corpus.test))))
    candidates, expected = test.candidates.to_tokens(corpus.words), test.responses.to_tokens(corpus.words)
    prompts = [Prompt(candidates[start:end]) for start, end in itertools.pairwise(test.candidate_offsets)]
    run_rensou(Corpus.from_tokens([([["warm"]], ["up"])]), prompts[:1])
    print(f"{len(corpus.train):,} pairs, {len(corpus.train.candidates):,} candidates, {len(prompts)} prompts")
    results = {"Rensou": run_rensou(corpus, prompts), "scikit-learn": run_baseline(corpus, prompts)}
    for name, (training_seconds, query_seconds, replies) in results.items():
        accuracy = np.mean([reply == response for reply, response in zip(replies, expected, strict=True)])
        throughput = len(prompts) / query_seconds
        print(f"{name:<13} trains in {training_seconds:5.1f} s, {throughput:5.0f} replies/s, {accuracy:.1%} exact")
    rensou_result, baseline_result = results.values()
    training_ratio, query_ratio = baseline_result[0] / rensou_result[0], baseline_result[1] / rensou_result[1]
    print(f"Ratio: training {training_ratio:.1f}, replying {query_ratio:.1f}")


if __name__ == "__main__":
    main()
