import numpy as np
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.image import imread

from rensou.evaluation.experiments import figure
from rensou.evaluation.experiments.figure import AssociatedFrame, FigureExample, write_figure
from tests.support.datasets.written_datasets import encode_grey_jpeg


def test_figure_shows_frames_and_keeps_long_japanese_text_inside_its_cell(tmp_path, monkeypatch):
    frames = [AssociatedFrame("雪", 0.3333, encode_grey_jpeg(100)), AssociatedFrame("$\\x$", -0.1, None)]
    example = FigureExample("明日は雪です。" * 60, "a long reply " * 9, r"$\unknown$", frames)
    drawn_texts, draw_figure = {}, figure.draw_figure

    def record_texts(examples):
        result = draw_figure(examples)
        assert get_font(findfont(FontProperties())).get_char_index(ord("雪"))
        drawn_texts.update(
            {text.get_text(): text.get_window_extent().x1 / result.bbox.x1 for text in result.axes[0].texts}
        )
        return result

    monkeypatch.setattr(figure, "draw_figure", record_texts)
    png_path, pdf_path = write_figure([example], tmp_path, "figure")
    assert {"雪", "0.333", "-0.100", r"$\unknown$", "no stored image"} <= drawn_texts.keys()
    assert max(drawn_texts.values()) < 0.99
    assert 0.03 < np.isclose(imread(png_path)[..., 0], 100 / 255, atol=0.01).mean() < 0.2
    assert b"IPAexGothic" in pdf_path.read_bytes()
