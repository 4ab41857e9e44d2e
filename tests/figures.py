"""Layout checks for plots."""

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg

from sre.report import plots


def draw_and_check_layout(plot):
    """Return the figure of `plot`, after asserting that no text is clipped or overlaps."""
    with matplotlib.rc_context(plots.RC_PARAMS):
        figure = plots.draw_figure(plot)
        renderer = FigureCanvasAgg(figure).get_renderer()
        texts = []
        draw_text = renderer.draw_text

        def record_text(*arguments, mtext=None, **options):
            texts.extend([mtext] if mtext else [])
            draw_text(*arguments, mtext=mtext, **options)

        renderer.draw_text = record_text
        figure.draw(renderer)
        texts += [*figure.texts, *(axes.title for axes in figure.axes)]
        texts += [
            label for axes in figure.axes for label in axes.get_yticklabels() if plot.categories
        ]
        texts += [text for legend in figure.legends for text in legend.get_texts()]
        boxes = [(t.get_text(), t.get_window_extent(renderer)) for t in set(texts) if t.get_text()]
    assert len(boxes) > 5
    for index, (text, box) in enumerate(boxes):
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), text
        for other_text, other_box in boxes[:index]:
            assert not box.padded(-1).overlaps(other_box), (text, other_text)
    return figure


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]
