"""Inference with a trained seq2seq, step1 or step3 model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rensou.schemas.errors import UsageError
from rensou.training.data.corpus import IndexArray, Tokens
from rensou.training.frames import resample_window
from rensou.training.interfaces import Prompt, Reply, ReplyOptions, WordAssociation
from rensou.training.neural.checkpoints import WEIGHTS_FILE, load_model, read_model_config, read_tensors
from rensou.training.neural.data.batches import Batch, FrameBatch, partition_into_batches
from rensou.training.neural.data.contexts import compute_squared_error
from rensou.training.neural.data.frames import convert_features
from rensou.training.neural.devices import select_device
from rensou.training.neural.inference.associations import NearestFrameIndex
from rensou.training.neural.inference.search import ReplySearchOptions, run_beam_search
from rensou.training.neural.modules.encoders import AssociativeEncoder

_HYPOTHESES_PER_BATCH = 256
_SCORING_BATCH_SIZE = 64


class NeuralResponder:
    def __init__(self, model_directory: Path, device: str) -> None:
        self.config, self.vocabulary = read_model_config(model_directory)
        self._device = select_device(device)
        self.model = load_model(model_directory, self.config).to(self._device)
        self._frame_index = NearestFrameIndex(model_directory) if self.config.dimensions.associative_size else None

    def generate_replies(self, prompts: Sequence[Prompt], options: ReplyOptions) -> list[list[Reply]]:
        config = self.config
        beam_width = max(options.beam or config.beam_width, options.k)
        search_options = ReplySearchOptions(beam_width, options.k, config.max_reply_length, config.length_penalty)
        # Each candidate is searched as a separate input: (prompt index, candidate index).
        origins = [
            (index, candidate) for index, prompt in enumerate(prompts) for candidate in range(len(prompt.candidates))
        ]
        inputs = [_select_candidate(prompts[index], candidate) for index, candidate in origins]
        replies_by_prompt: list[list[Reply]] = [[] for _ in prompts]
        batch_size = max(1, _HYPOTHESES_PER_BATCH // beam_width)
        for input_indices, batch in self._iter_batches(inputs, [()] * len(inputs), batch_size):
            results = run_beam_search(self.model, batch, search_options)
            for input_index, hypotheses in zip(input_indices, results, strict=True):
                prompt_index, candidate = origins[input_index]
                replies_by_prompt[prompt_index] += [
                    Reply(self.vocabulary.decode_ids(token_ids), score, candidate) for score, token_ids in hypotheses
                ]
        best_replies = [_select_best_distinct(replies, options.k) for replies in replies_by_prompt]
        if self._frame_index and options.associations:
            return self._add_associations(self._frame_index, prompts, best_replies, options.associations)
        return best_replies

    @torch.inference_mode()
    def compute_log_likelihoods(self, prompts: Sequence[Prompt], responses: Sequence[Tokens]) -> list[float]:
        scores = np.zeros(len(prompts))
        for indices, batch in self._iter_batches(prompts, responses, _SCORING_BATCH_SIZE):
            scores[indices] = self.model.score_responses(batch)[0].cpu().numpy()
        return [float(score) for score in scores]

    @torch.inference_mode()
    def compute_association_errors(
        self, step2_directory: Path, prompts: Sequence[Prompt], responses: Sequence[Tokens]
    ) -> list[tuple[float, float]]:
        encoder = AssociativeEncoder.from_weights(read_tensors(step2_directory / WEIGHTS_FILE)[0]).to(self._device)
        errors = np.zeros((len(prompts), 2))
        for indices, batch in self._iter_batches(prompts, responses, _SCORING_BATCH_SIZE):
            output = self.model(batch)
            for column, predicted in enumerate((encoder(output.textual)[0], encoder.visual_mean)):
                errors[indices, column] = compute_squared_error(predicted, output.visual, batch.response_lengths).cpu()
        return [(error, mean_error) for error, mean_error in errors.tolist()]

    @torch.inference_mode()
    def _add_associations(
        self,
        frame_index: NearestFrameIndex,
        prompts: Sequence[Prompt],
        replies_by_prompt: list[list[Reply]],
        frame_count: int,
    ) -> list[list[Reply]]:
        """Attach to each token the frames nearest to the induced C^vis from which that token was generated."""
        flat_replies = [reply for replies in replies_by_prompt for reply in replies]
        inputs = [
            _select_candidate(prompt, reply.candidate)
            for prompt, replies in zip(prompts, replies_by_prompt, strict=True)
            for reply in replies
        ]
        responses = [reply.tokens for reply in flat_replies]
        for indices, batch in self._iter_batches(inputs, responses, _SCORING_BATCH_SIZE):
            induced = self.model(batch).visual
            vectors = torch.cat([induced[row, : len(responses[index])] for row, index in enumerate(indices)])
            nearest_frames = iter(frame_index.find_nearest(vectors, frame_count))
            for index in indices:
                associations = tuple(WordAssociation(word, next(nearest_frames)) for word in responses[index])
                flat_replies[index] = replace(flat_replies[index], associations=associations)
        updated_replies = iter(flat_replies)
        return [[next(updated_replies) for _ in replies] for replies in replies_by_prompt]

    def _iter_batches(
        self, prompts: Sequence[Prompt], responses: Sequence[Tokens], batch_size: int
    ) -> Iterator[tuple[IndexArray, Batch]]:
        """Yield length-sorted batches, each with its indices into `prompts`."""
        utterances = self.vocabulary.encode_sentences([prompt.candidates[0] for prompt in prompts])
        targets = self.vocabulary.encode_sentences(responses)
        order = np.lexsort((utterances.lengths, targets.lengths))
        for indices in partition_into_batches(order, batch_size, utterances.lengths, targets.lengths + 1):
            frames = self._build_frame_batch([prompts[index] for index in indices])
            batch = Batch.from_sentences(utterances.take(indices), targets.take(indices), frames)
            yield indices, batch.to(self._device)

    def _build_frame_batch(self, prompts: Sequence[Prompt]) -> FrameBatch | None:
        grid_size, max_frames, windows = self.config.dimensions.frame_grid, self.config.max_frames, []
        if not max_frames:
            return None
        for prompt in prompts:
            if prompt.frames is None or not len(prompt.frames):
                raise UsageError("step1 requires frames as well as text: for text-only input, use step3.")
            features = resample_window(prompt.frames, min(len(prompt.frames), max_frames))
            windows.append(convert_features(features, grid_size))
        return FrameBatch(torch.cat(windows), torch.tensor([len(window) for window in windows]))


def _select_candidate(prompt: Prompt, candidate_index: int) -> Prompt:
    return replace(prompt, candidates=[prompt.candidates[candidate_index]])


def _select_best_distinct(replies: list[Reply], k: int) -> list[Reply]:
    best_by_tokens: dict[tuple[str, ...], Reply] = {}
    for reply in sorted(replies, key=lambda reply: (-reply.score, reply.candidate)):
        best_by_tokens.setdefault(reply.tokens, reply)
    return list(best_by_tokens.values())[:k]
