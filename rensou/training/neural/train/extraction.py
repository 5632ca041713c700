"""The outputs of step1 that later steps read: its context vectors, and the index of training frames."""

import numpy as np
import torch

from rensou.training.neural.data.contexts import ContextStore
from rensou.training.neural.data.loader import SplitView
from rensou.training.neural.data.vocabulary import Vocabulary
from rensou.training.neural.inference.associations import FrameIndexWriter
from rensou.training.neural.modules.model import ConversationModel
from rensou.training.neural.settings import Step1Settings, require_value
from rensou.training.neural.train.session import TrainingSession


@torch.no_grad()
def extract_contexts_and_frame_index(
    session: TrainingSession[Step1Settings], model: ConversationModel, vocabulary: Vocabulary
) -> None:
    job, train_split = session.job, session.train_split
    reader = require_value(session.create_window_reader(train_split))
    frame_count = int(reader.get_window_lengths(train_split.get_rows(np.arange(len(train_split)))).sum())
    index_writer = FrameIndexWriter(
        job.output_directory, job.corpus.recording_ids, frame_count, model.dimensions.hidden_size
    )
    _extract_split(session, model, vocabulary, train_split, index_writer)
    if session.dev_split:
        _extract_split(session, model, vocabulary, session.dev_split, None)
    job.progress.report_progress("step1 frame index", 0, 1, f"{frame_count:,} frames")
    index_writer.build_index(session.device)


def _extract_split(
    session: TrainingSession[Step1Settings],
    model: ConversationModel,
    vocabulary: Vocabulary,
    split: SplitView,
    index_writer: FrameIndexWriter | None,
) -> None:
    store, completed_count = ContextStore(session.job.output_directory, split), 0
    store.create_files(model.dimensions.hidden_size)
    for batch in session.create_loader(split, vocabulary, sharded=False):
        batch = batch.to(session.device)
        output = model(batch)
        store.write_batch(batch, output.textual, output.visual)
        if index_writer:
            memory, sources = output.state.video_memory, require_value(require_value(batch.frames).sources)
            index_writer.add_frames(memory.states[~memory.padding_mask], sources)
        completed_count += len(batch)
        session.job.progress.report_progress("step1 context vectors", completed_count, len(split), split.name)
