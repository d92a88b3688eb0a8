import symode
from symode.compiler.pipeline import analyse


def layout_of(text):
    return analyse(symode.parse(text).system).layout


def test_the_parts_follow_one_another():
    layout = layout_of(
        "x'' = -k*x(t - 1) + z; z + z^3 = Heaviside(t - 1); "
        "x(0) = 1, x'(0) = 0; history: x = 1; vary: k in [1, 2]; t in [0, 2]"
    )
    names = [str(symbol) for symbol in layout.symbols]
    assert names[layout.states] == ["x", "x'"]
    assert names[layout.highest] == ["x''", "z"]
    assert names[layout.parameters] == ["k"]
    assert names[layout.time] == "t"
    assert (layout.lags, layout.modes, layout.size) == (slice(4, 5), slice(7, 8), 8)
    assert (layout.differentiable, layout.known) == (slice(0, 6), slice(5, 8))


def test_each_jet_knows_its_variable_order_and_rate():
    layout = layout_of("x'' = y; y' = z; z + z^3 = x; x(0) = 1, x'(0) = 0, y(0) = 0; t in [0, 1]")
    assert [str(symbol) for symbol in layout.symbols[layout.jets]] == ["x", "x'", "y", "x''", "y'", "z"]
    assert layout.variable_of.tolist() == [0, 0, 1, 0, 1, 2]
    assert layout.order_of.tolist() == [0, 1, 0, 2, 1, 0]
    assert layout.values.tolist() == [0, 2, 5]
    assert layout.rates.tolist() == [1, 3, 4]
    assert layout.jet_column("y", 1) == 4
