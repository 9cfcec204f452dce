"""The style that all plots share."""

import pytest

from jaxmem.report import plots


@pytest.mark.parametrize("panels", [1, 2])
@pytest.mark.parametrize("letters", [3, 22, 36])
def test_a_legend_fits_its_figure(panels, letters):
    figure, axes = plots.panels(["title"] * panels)
    for digit in "012345":
        axes[0].plot([0, 1], label=digit.rjust(letters, "W"))
    (legend,) = plots.add_legend(figure).legends
    figure.draw_without_rendering()
    box = legend.get_window_extent()
    assert len(legend.get_texts()) == 6
    assert figure.bbox.x0 <= box.x0 < box.x1 <= figure.bbox.x1
