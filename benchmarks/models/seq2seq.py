"""Compare seq2seq with a JoeyNMT recurrent model of the same size, on the same pairs, in CPU time on one core.

    pip install --no-deps joeynmt==2.3.0 "importlib_metadata<8" zipp
    pip install matplotlib plotly sentencepiece subword-nmt
    python benchmarks/models/seq2seq.py PAIRS.tsv [--updates 100]

Both have a bidirectional LSTM encoder, two decoder LSTM layers, Bahdanau attention and one tied embedding, and a
batch size of 64. Each uses its native batching and search. JoeyNMT's model, batch, loss and search are called as in
its trainer, without its logging and text processing. Both decode in float32 with the weights trained here. The reply
length is fixed at 12 tokens, so that shorter output cannot inflate either throughput.
"""

import argparse
import itertools
import logging
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import torch
from joeynmt.batch import Batch
from joeynmt.model import build_model
from joeynmt.search import search
from joeynmt.vocabulary import Vocabulary as JoeyVocabulary
from torch.nn.utils.rnn import pad_sequence

from rensou.training.data.loading import load_corpus
from rensou.training.interfaces import Prompt, ReplyOptions, TrainingJob
from rensou.training.neural import stages
from rensou.training.neural.checkpoints import WEIGHTS_FILE, write_tensors
from rensou.training.neural.data.vocabulary import END_ID
from rensou.training.neural.devices import cpu_supports_bfloat16
from rensou.training.neural.inference.responder import NeuralResponder
from rensou.training.neural.settings import Seq2SeqSettings
from rensou.training.neural.train.session import TrainingSession
from rensou.training.neural.train.trainer import Trainer, TrainingTask

HIDDEN_SIZE, BATCH_SIZE, LEARNING_RATE, WARMUP_UPDATES, REPLY_LENGTH = 256, 64, 2e-3, 3, 12
JOEY_UNKNOWN_ID, JOEY_PAD_ID, JOEY_START_ID, JOEY_END_ID = range(4)


def measure_tokens_per_second(run_update, batches, update_count):
    for batch in itertools.islice(batches, WARMUP_UPDATES):
        run_update(batch)
    start = time.process_time()
    token_count = sum(run_update(batch) for batch in itertools.islice(batches, update_count))
    return token_count / (time.process_time() - start)


class RensouSystem:
    def __init__(self, corpus, precision, output_directory):
        settings = Seq2SeqSettings(hidden_size=HIDDEN_SIZE, batch_size=BATCH_SIZE, dropout=0.1, precision=precision)
        session = TrainingSession("seq2seq", TrainingJob(corpus, settings, output_directory, device="cpu"))
        config, self.vocabulary = stages.build_model_config(session)
        self.model, self.output_directory = stages.create_model(session, config, self.vocabulary), output_directory
        self.loader = session.create_loader(session.train_split, self.vocabulary)
        task = TrainingTask(
            "seq2seq", self.model, self.model.compute_loss, len, float(corpus.train.responses.lengths.mean()) + 1
        )
        self.trainer = Trainer(task, session.settings, self.loader, None, session.device, session.distributed, 0)

    def measure_training(self, update_count):
        def run_update(batch):
            self.trainer.run_update(batch, LEARNING_RATE)
            self.trainer.state.update_count += 1
            return int(batch.response_lengths.sum())

        return measure_tokens_per_second(run_update, self.loader.iter_epoch(0), update_count)

    def create_decode_function(self):
        write_tensors(self.output_directory / WEIGHTS_FILE, self.model.state_dict())
        responder = NeuralResponder(self.output_directory, "cpu")
        responder.config = msgspec.structs.replace(responder.config, max_reply_length=REPLY_LENGTH)
        responder.model.decoder.softmax.word_bias[END_ID] = -1e4

        def decode_utterances(utterances, beam):
            results = responder.generate_replies([Prompt([words]) for words in utterances], ReplyOptions(beam=beam))
            return [len(replies[0].tokens) for replies in results]

        return decode_utterances


class JoeySystem:
    def __init__(self, corpus, words):
        special_ids = {"unk": JOEY_UNKNOWN_ID, "pad": JOEY_PAD_ID, "bos": JOEY_START_ID, "eos": JOEY_END_ID}
        symbols = {f"{name}_token": f"<{name} token>" for name in special_ids}
        symbols |= {f"{name}_id": token_id for name, token_id in special_ids.items()}
        self.vocabulary = JoeyVocabulary(list(words), SimpleNamespace(**symbols, sep_token=None, lang_tags=[]))
        rnn_config = {
            "type": "recurrent",
            "rnn_type": "lstm",
            "embeddings": {"embedding_dim": HIDDEN_SIZE, "dropout": 0.1},
        }
        config = {
            "tied_embeddings": True,
            "tied_softmax": True,
            "encoder": rnn_config | {"hidden_size": HIDDEN_SIZE // 2, "bidirectional": True, "num_layers": 1},
            "decoder": rnn_config
            | {"hidden_size": HIDDEN_SIZE, "num_layers": 2, "attention": "bahdanau", "hidden_dropout": 0.1},
        }
        self.model, self.corpus = build_model(config, self.vocabulary, self.vocabulary), corpus
        self.model.loss_function = ("crossentropy", 0.0)

    def build_batch(self, sources, targets=None):
        def pad_sentences(sentences, *prefix_ids):
            rows = [
                torch.tensor([*prefix_ids, *map(self.vocabulary.lookup, words), JOEY_END_ID]) for words in sentences
            ]
            return pad_sequence(rows, batch_first=True, padding_value=JOEY_PAD_ID)

        lengths, indices = torch.tensor([len(words) + 1 for words in sources]), torch.arange(len(sources))
        padded_targets, cpu = targets and pad_sentences(targets, JOEY_START_ID), torch.device("cpu")
        batch = Batch(
            pad_sentences(sources),
            lengths,
            None,
            padded_targets,
            None,
            indices,
            cpu,
            JOEY_PAD_ID,
            JOEY_END_ID,
            is_train=bool(targets),
        )
        batch.sort_by_src_length()
        return batch

    def measure_training(self, update_count, sort_by_length=False):
        optimiser = torch.optim.Adam(self.model.parameters(), LEARNING_RATE)
        pairs, words = self.corpus.train, self.corpus.words

        def run_update(rows):
            batch = self.build_batch(
                pairs.utterances.take(rows).to_tokens(words), pairs.responses.take(rows).to_tokens(words)
            )
            batch.normalize(self.model(return_type="loss", **vars(batch))[0], "tokens").backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 2.0)
            optimiser.step()
            optimiser.zero_grad()
            return batch.ntokens

        rng = np.random.default_rng(int(sort_by_length))
        order = rng.permutation(len(pairs))[: len(pairs) // BATCH_SIZE * BATCH_SIZE]
        if sort_by_length:
            order = order[np.lexsort((pairs.utterances.lengths[order], pairs.responses.lengths[order]))]
        self.model.train()
        return measure_tokens_per_second(run_update, iter(rng.permutation(order.reshape(-1, BATCH_SIZE))), update_count)

    def decode_utterances(self, utterances, beam):
        self.model.eval()
        lengths, options = [], {"generate_unk": False, "min_output_length": REPLY_LENGTH}
        for start in range(0, len(utterances), BATCH_SIZE):
            batch = self.build_batch(utterances[start : start + BATCH_SIZE])
            replies = search(self.model, batch, REPLY_LENGTH + 1, beam, 0.6, **options)[0]
            lengths += [[*reply.tolist(), JOEY_END_ID].index(JOEY_END_ID) for reply in replies]
        return lengths


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--updates", type=int, default=100, help="in each timing")
    parser.add_argument("--replies", type=int, default=256)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    corpus = load_corpus(options.data)
    with tempfile.TemporaryDirectory() as output_directory:
        rensou_system = RensouSystem(corpus, "float32", Path(output_directory))
        joey_system = JoeySystem(corpus, rensou_system.vocabulary.words)
        rensou_size, joey_size = [
            sum(weights.numel() for weights in system.model.parameters()) for system in (rensou_system, joey_system)
        ]
        print(f"{len(rensou_system.vocabulary):,} words; weights: Rensou {rensou_size:,}, JoeyNMT {joey_size:,}")
        sorted_speed = joey_system.measure_training(options.updates // 2, sort_by_length=True)
        baseline_speed = joey_system.measure_training(options.updates // 2)
        print(f"training, JoeyNMT: {baseline_speed:,.0f} words/s ({sorted_speed:,.0f} with length-sorted batches)")
        systems = {"float32": rensou_system}
        if cpu_supports_bfloat16():
            systems["bfloat16"] = RensouSystem(corpus, "bfloat16", Path(output_directory))
        for precision, system in systems.items():
            speed = system.measure_training(options.updates)
            print(f"training, Rensou in {precision}: {speed:,.0f} words/s, {speed / baseline_speed:.1f}x", flush=True)
        test_rows = np.arange(min(options.replies, len(corpus.test)))
        utterances = corpus.test.utterances.take(test_rows).to_tokens(corpus.words)
        for beam in (1, 5):
            speeds = {}
            for name, decode_utterances in (
                ("JoeyNMT", joey_system.decode_utterances),
                ("Rensou", rensou_system.create_decode_function()),
            ):
                start = time.process_time()
                lengths = decode_utterances(utterances, beam)
                speeds[name] = len(lengths) / (time.process_time() - start)
                ratio = speeds[name] / speeds["JoeyNMT"]
                print(
                    f"beam {beam}, {name}: {speeds[name]:,.0f} replies/s of {np.mean(lengths):.1f} words, {ratio:.1f}x"
                )


if __name__ == "__main__":
    main()
