"""Which panels and axes a plot gets."""

import numpy as np
import pytest
import sympy as sp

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


def labels(figure):
    return [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes]


def test_outputs_are_drawn_but_not_noise_or_constants():
    text = "y'' = -y; z' = y^2 + y'^2 - 1; y(0) = 1, y'(0) = 0, z(0) = 0; t in [0, 7]\n"
    figure = plot(text + "r = 1/y; level = y^2 + y'^2; miss = level - 1", reference=False)
    assert labels(figure) == [("", ""), ("t", "r"), ("y", "y'")]
    assert not figure.axes[0].lines[1].get_ydata().any()
    assert 2 < figure.axes[1].get_ylim()[1] < 100


def test_plot_statements_choose_the_panels_from_a_file_and_from_sympy(tmp_path):
    t = sp.Symbol("t")
    y = sp.Function("y")
    text = "y'' = -y; y(0) = 2, y'(0) = 0; t in [0, 7]\nplot: y^2, y/y(0)\nplot: y' vs y"
    panels = [[y(t) ** 2, y(t) / y(0)], (y(t).diff(t), y(t))]
    stated = symode.Problem([y(t).diff(t, 2) + y(t)], ["y(0) = 2", "y'(0) = 0"], (t, 0, 7), plot=panels)
    for problem in (symode.parse(text), stated):
        symode.solve(problem, save=tmp_path / "model.safetensors")
        strip, plane = symode.load(tmp_path / "model.safetensors").plot().axes
        assert [line.get_label() for line in strip.lines] == ["y^2", "y/y(0)"]
        np.testing.assert_allclose(strip.lines[1].get_ydata(), np.cos(strip.lines[1].get_xdata()), atol=1e-6)
        assert (plane.get_xlabel(), plane.get_ylabel()) == ("y", "y'")
        np.testing.assert_allclose(np.hypot(*plane.lines[0].get_data()), 2, atol=1e-5)


@pytest.mark.parametrize(("line", "words"), [("plot: z", "'z' is not defined"), ("plot: y vs", "must follow 'vs'")])
def test_a_faulty_plot_statement_is_refused_with_its_line(line, words):
    with pytest.raises(symode.ProblemError, match=words) as caught:
        symode.parse(f"y' = -y; y(0) = 1; t in [0, 1]\n{line}")
    assert "line 2" in str(caught.value)


def test_an_axis_of_years_has_whole_years():
    figure = plot("y' = -y/9; y(1900) = 1; year in [1900, 1920]", reference=False)
    figure.draw_without_rendering()
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == [
        str(year) for year in range(1900, 1921, 5)
    ]


def test_an_indexed_variable_is_one_map_and_one_item_of_the_summary():
    text = "u[i]' = -u[i]/i for i in 1..40\nu[i](0) = 1 for i in 1..40\nt in [0, 1]"
    solution = symode.solve(symode.parse(text), reference=False)
    assert "u[1..40] for t" in repr(solution)
    assert "u from 0.3679 to 0.9753" in repr(solution)
    field, _ = solution.plot().axes
    np.testing.assert_allclose(field.collections[0].get_array()[:, -1], np.exp(-1 / np.arange(1, 41)), rtol=1e-6)


def test_a_vector_has_an_orbit():
    figure = plot("r'' = -r/norm(r)^3; r(0) = [1, 0], r'(0) = [0, 1]; t in [0, 7]", reference=False)
    assert labels(figure) == [("t", "r"), ("r[1]", "r[2]")]
    np.testing.assert_allclose(np.hypot(*figure.axes[1].lines[0].get_data()), 1, atol=1e-5)


def test_a_fit_says_when_it_shows_only_some_experiments(tmp_path):
    (tmp_path / "runs.csv").write_text("a,t,y\n" + "".join(f"{a},1,{a + 1 + a % 2 / 10}\n" for a in range(11)))
    (tmp_path / "model.txt").write_text("y' = k; y(0) = a; t in [0, 1]; fit: k = 1; data: runs.csv by a")
    figure = symode.solve(tmp_path / "model.txt", reference=False, starts=1).plot()
    assert figure.axes[0].get_legend().get_title().get_text() == "10 of 11 experiments"


def test_lognormal_data_get_a_logarithmic_axis_and_censored_cells_their_own_marker():
    data = {"t": [0, 1, 2, 3, 4], "y": [">0.9", 0.5, 0.1, 0.06, "<0.03"]}
    text = "y' = -k*y; y(0) = 1; t in [0, 12]; fit: k = 1; noise: y ~ lognormal"
    axes = plot(text, data=data, reference=False, starts=1).axes[0]
    assert axes.get_yscale() == "log"
    drawn = {line.get_marker(): list(line.get_xdata()) for line in axes.lines[1:] if len(line.get_xdata())}
    assert drawn == {"^": [0], "o": [1, 2, 3], "v": [4]}
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() > 0


def test_modes_differ_in_colour_and_are_named_by_their_eigenvalues():
    axes = plot("y'' = -E*y; y(0) = 0; y(pi) = 0; x in [0, pi]; fit: E; set: modes = 3", reference=False).axes[0]
    assert [text.get_text() for text in axes.get_legend().texts] == ["1: E = 1", "2: E = 4", "3: E = 9"]
    assert len({line.get_color() for line in axes.lines}) == 3


def test_the_title_of_a_failure_gives_its_cause():
    with pytest.raises(symode.NotConverged) as caught:
        plot("h'' = -10; h(0) = 1; h'(0) = 0; t in [0, 5]; when h = 0: h' = -h'/10", reference=False)
    assert caught.value.solution.plot().get_suptitle().startswith("not converged: events pile up at t = 0.5465")


def test_the_reference_is_not_drawn_from_time_zero_on_a_logarithmic_axis():
    axes = plot("y' = (1 - y)^2; y(0) = 0; t in [0, 1e5]").axes[0]
    assert axes.get_xscale() == "log"
    assert axes.lines[1].get_xdata().min() > 0
