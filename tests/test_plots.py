"""Which panels and axes a plot gets."""

import numpy as np
import pytest

import symode


def plot(text, **options):
    return symode.solve(symode.parse(text), **options).plot()


def test_an_oscillator_shows_its_evidence_and_its_phase_portrait():
    figure = plot("y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 7]\nenergy: y'^2 + y^2")
    assert [axes.get_ylabel() for axes in figure.axes] == ["y", "relative error", "relative drift", "y'"]
    ours, reference = figure.axes[0].lines
    for line in (ours, reference):
        np.testing.assert_allclose(line.get_ydata(), np.cos(line.get_xdata()), atol=1e-6)
    assert reference.get_label().startswith("SciPy")
    np.testing.assert_allclose(np.hypot(*figure.axes[-1].lines[0].get_data()), 1, atol=1e-5)
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "scales"),
    [
        ("y' = -y; y(0) = 1; t in [0, 3]", ("linear", "linear")),
        ("y' = y; y(0) = 1; t in [0, 30]", ("linear", "log")),
        ("y' = (1 - y)^2; y(0) = 0; t in [0, 1e5]", ("log", "linear")),
    ],
)
def test_axes_are_logarithmic_where_values_span_decades(text, scales):
    (axes,) = plot(text, reference=False).axes
    assert (axes.get_xscale(), axes.get_yscale()) == scales


def test_unlike_magnitudes_get_their_own_panels():
    figure = plot("a' = -a; b' = -b; a(0) = 1, b(0) = 1e-6; t in [0, 1]", reference=False)
    assert [axes.get_ylabel() for axes in figure.axes[:2]] == ["a", "b"]


def test_like_magnitudes_stay_together():
    figure = plot("a' = 0; b' = 0; c' = 0; a(0) = 0.6, b(0) = 1, c(0) = 14; t in [0, 1]", reference=False)
    assert [[line.get_label() for line in axes.lines] for axes in figure.axes[:2]] == [["a", "b"], ["c"]]


def test_many_variables_become_a_map():
    figure = plot("t in [0, 1]" + "".join(f"\nu{i}' = -{i}*u{i}; u{i}(0) = 1" for i in range(1, 16)), reference=False)
    assert not figure.axes[0].lines
    assert len(figure.axes[0].collections[0].get_array()) == 15


def test_text_stays_text(tmp_path):
    title = r"Costs $\unknown{ and $ <b>"
    solution = symode.solve(symode.parse(f"# {title}\n_y' = -_y; _y(0) = 1; t in [0, 1]"), reference=False)
    figure = solution.plot(tmp_path / "plot.pdf")
    assert figure.get_suptitle().replace(r"\$", "$").startswith(title)
    assert [text.get_text().strip() for text in figure.axes[0].get_legend().get_texts()] == ["_y"]
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")
