"""Families in which something happens only in a sliver of the box, and one whose range spans many decades."""

import numpy as np
import pytest

import symode


def family(text, tol=1e-2):
    return symode.solve(symode.parse(text), tol=tol, reference=False)


WEAKLY_FORCED = "y'' + a^2*y = a^2 + 1e-7*x; y(0) = 1; y(1) = 1; x in [0, 1]"


@pytest.mark.parametrize("high", [4, 7])
def test_a_weakly_forced_resonance_is_found(high):
    with pytest.raises(symode.NotConverged, match=r"near a = (3\.14|6\.28)\d* the boundary problem has no solution"):
        family(f"{WEAKLY_FORCED}; vary: a in [1, {high}]")


def test_a_family_between_two_resonances_is_trained():
    assert family(f"{WEAKLY_FORCED}; vary: a in [3.2, 6.2]")([0.5], constants={"a": 5})[0] == pytest.approx([1])


def test_a_tiny_denominator_is_not_taken_for_zero():
    with pytest.raises(symode.NotConverged, match="abruptly"):
        family("y' = 1 + a^4/(1e-16 + a^4); y(0) = 0; t in [0, 1]; vary: a in [-1, 1.37]")


def test_a_rate_may_span_twelve_decades():
    solution = family("y' = a*(1 - y); y(0) = 0; t in [0, 1]; vary: a in [1e-6, 1e6]")
    rates = np.geomspace(1e-6, 1e6, 25)
    assert solution([1.0], constants={"a": rates}).ravel() == pytest.approx(-np.expm1(-rates), rel=1e-2)
