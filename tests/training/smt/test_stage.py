import subprocess
import sys

import pytest

from rensou import train
from tests.support.models.pair_files import RecordingReporter
from tests.training.smt.corpora import generate_translation_pairs


def write_pairs(path, **splits):
    rows = [f"{utterance}\t{response}\t{split}\n" for split, pairs in splits.items() for utterance, response in pairs]
    path.write_text("utterance\tresponse\tsplit\n" + "".join(rows))
    return path


@pytest.mark.parametrize(("dev_size", "tune", "reason"), [(0, True, "no dev split"), (20, False, "Tuning is off")])
def test_skipped_tuning_is_logged_and_keeps_initial_weights(tmp_path, dev_size, tune, reason):
    data = write_pairs(
        tmp_path / "pairs.tsv", train=generate_translation_pairs(0, 100), dev=generate_translation_pairs(1, dev_size)
    )
    run = train("smt", data, tmp_path / "run", tune=tune, pretokenized=True, progress=(reporter := RecordingReporter()))
    assert reason in reporter.log
    weights = {feature.name: feature.weight for feature in run.reply("s1 v1 n1", explain=True).explanation.features}
    assert (weights["language model"], weights["words"], weights["distortion"]) == (0.5, -1, 0.3)


def test_tuned_run_replies_without_importing_torch(tmp_path):
    data = write_pairs(
        tmp_path / "pairs.tsv", train=generate_translation_pairs(0, 300), dev=generate_translation_pairs(1, 20)
    )
    run = train("smt", data, tmp_path / "run", pretokenized=True, config={"smt": {"lm_order": 4}})
    assert run.read_stage_record("smt").metrics["dev BLEU"] > 95
    script = "import sys, rensou;print(rensou.open_run(sys.argv[1]).reply('s1 v2 a3 n4').text, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, run.path], text=True) == "S1 A3 N4 WO V2 False\n"
