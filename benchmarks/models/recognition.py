"""N-best recognition compared with the beam search of transformers, on one thread and by CPU time.

    python benchmarks/models/recognition.py [--nbest 10] [--utterances 4]

Both systems use the same whisper-base and dtype, on questions of data/guidance.tsv synthesised by pyopenjtalk-plus.
"""

import argparse
import csv
import tempfile
import time

import torch
import transformers
from nbest import QUESTIONS_PATH, synthesise_utterance

from rensou.transforms.speech.audio import read_utterance
from rensou.transforms.speech.nbest import NbestTranscriber
from rensou.transforms.speech.whisper import SAMPLE_RATE
from rensou.transforms.text import normalise_for_matching


def run_baseline(transcriber, samples, nbest):
    """Call the base class's `generate`: Whisper's override runs a separate search for each returned sequence."""
    model, processor = transcriber._model, transcriber._processor
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features.to(model.dtype)
    prompt_tokens = ["<|startoftranscript|>", "<|ja|>", "<|transcribe|>", "<|notimestamps|>"]
    sequences = transformers.GenerationMixin.generate(
        model,
        features,
        decoder_input_ids=torch.tensor([processor.tokenizer.convert_tokens_to_ids(prompt_tokens)]),
        num_beams=nbest,
        num_return_sequences=nbest,
        max_new_tokens=round(12 * len(samples) / SAMPLE_RATE) + 8,
    )
    return processor.batch_decode(sequences, skip_special_tokens=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nbest", type=int, default=10)
    parser.add_argument("--utterances", type=int, default=4)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with QUESTIONS_PATH.open(encoding="utf-8") as file:
        questions = [row["utterance"] for row in csv.DictReader(file, delimiter="\t")]
    utterances = []
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        for text in questions[:: len(questions) // arguments.utterances][: arguments.utterances]:
            synthesise_utterance(text, file.name)
            utterances.append(read_utterance(file.name))
    transcriber = NbestTranscriber(device="cpu")
    transcriber.transcribe_nbest(utterances[0], 1, "ja")
    systems = {
        "Rensou": lambda samples: transcriber.transcribe_nbest(samples, arguments.nbest, "ja"),
        "transformers": lambda samples: run_baseline(transcriber, samples, arguments.nbest),
    }
    seconds = {}
    for name, recognise in systems.items():
        start = time.process_time()
        distinct_count = sum(
            len({normalise_for_matching(text) for text in recognise(samples)}) for samples in utterances
        )
        seconds[name] = (time.process_time() - start) / len(utterances)
        print(f"{name:<13} {seconds[name]:5.2f} s/utterance, {distinct_count / len(utterances):.1f} distinct texts")
    print(f"Ratio: {seconds['transformers'] / seconds['Rensou']:.1f}")


if __name__ == "__main__":
    main()
