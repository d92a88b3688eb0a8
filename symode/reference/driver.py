"""SciPy's compiled drivers: about ten times faster than stepping in Python, but only at times named in advance."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import ode, odeint

from symode.reference.bands import Band
from symode.reference.threads import LSODA_LOCK, quiet_solvers
from symode.reference.work import WorkLimit
from symode.system.records import Array

# Maps the states (states,) and the time that has passed, in either direction, to the states' rates by that time.
Rates = Callable[[Array, float], Any]

# LSODA's number for its implicit method.
_BDF = 2
# Near a steady state LSODA may fail to notice stiffness, and stall at no higher order than this.
_STALLED_ORDER = 3


class Run(NamedTuple):
    """An integration as far as it got."""

    # (rows, states): the states at each output that was reached.
    table: Array
    # (rows - 1,): whether each later output was reached by the implicit method.
    is_implicit: NDArray[np.bool_]
    # The distinct times of the evaluations, increasing: the ends of the steps that were taken or tried.
    step_ends: Array


@dataclass(frozen=True)
class Driver:
    """The equations and the settings for a smooth stretch of time."""

    rates: Rates
    # The work of one evaluation.
    cost: float
    rtol: float
    # (states,)
    atol: Array
    longest_step: float
    # A run ends after so many steps between two outputs, as it must where the solution blows up.
    most_steps: int
    # Given for a large system, whose Jacobian is then taken as banded.
    band: Band | None
    # Gives the Jacobian (states, states) of `rates`. Without it, the solver takes differences.
    jacobian: Rates | None = None

    def run(self, states: Array, times: Array, work: WorkLimit) -> Run:
        """Integrate from `states` at the first of (n,) increasing times: by LSODA or, if that stalls, by VODE."""
        # A clock that starts at zero resolves a fast transient however late it comes.
        start = float(times[0])
        outputs = times - start
        rates = self.band.reordered(self.rates) if self.band else self.rates
        order = self.band.order if self.band else slice(None)
        calls = array("d")
        most_calls = work.remaining / self.cost + 1

        def counted(states: Array, clock: float) -> Any:
            calls.append(clock)
            if len(calls) > most_calls:
                # This is more than there is, and so ends the run.
                work.spend(self.cost * len(calls))
            return rates(states, start + clock)

        def counted_jacobian(states: Array, clock: float) -> Any:
            assert self.jacobian is not None
            # With its factorisation, it counts as the differences would.
            calls.extend([clock] * len(states))
            return self.jacobian(states, start + clock)

        jacobian = self.jacobian and counted_jacobian

        first_call = 0
        with LSODA_LOCK, quiet_solvers(), np.errstate(all="ignore"):
            table, is_implicit, has_stalled = self._lsoda(counted, jacobian, states[order], self.atol[order], outputs)
            if has_stalled:
                first_call = len(calls)
                table = self._vode(counted, states[order], self.atol[order], outputs)
                is_implicit = np.ones(len(table) - 1, dtype=bool)
        work.spend(self.cost * len(calls))
        step_ends = start + np.unique(np.frombuffer(calls)[first_call:])
        return Run(table[:, self.band.places] if self.band else table, is_implicit, step_ends)

    def _lsoda(
        self, rates: Rates, jacobian: Rates | None, states: Array, atol: Array, outputs: Array
    ) -> tuple[Array, NDArray[np.bool_], bool]:
        """Return the table and `is_implicit` of a run by `odeint`, and whether it has stalled."""
        table, statistics = odeint(
            rates,
            states,
            outputs,
            Dfun=jacobian,
            full_output=True,
            ml=self.band and self.band.lower,
            mu=self.band and self.band.upper,
            rtol=self.rtol,
            atol=atol,
            tcrit=outputs[-1:],
            hmax=self.longest_step,
            mxstep=self.most_steps,
        )
        is_reached = np.isfinite(table[1:]).all(axis=1)
        has_failed = statistics["message"] != "Integration successful."
        if has_failed:
            # Beyond the failure, the arrays hold anything.
            is_reached &= statistics["tcur"] >= outputs[1:]
            is_reached[-1] = False
        gaps = int(np.append(is_reached, False).argmin())
        has_stalled = has_failed and statistics["nqu"][gaps] <= _STALLED_ORDER
        return table[: gaps + 1], statistics["mused"][:gaps] == _BDF, bool(has_stalled)

    def _vode(self, rates: Rates, states: Array, atol: Array, outputs: Array) -> Array:
        """Return the table of a run by VODE's implicit method."""
        raised: list[BaseException] = []

        def guarded(clock: float, states: Array) -> Any:
            """Make the solver fail at an exception, which it would ignore and then report as another."""
            try:
                if not raised:
                    return rates(states, clock)
            except BaseException as error:
                raised.append(error)
            return np.full(len(states), np.nan)

        solver = ode(guarded).set_initial_value(states, 0.0)
        solver.set_integrator(
            "vode",
            method="bdf",
            with_jacobian=True,
            lband=self.band and self.band.lower,
            uband=self.band and self.band.upper,
            rtol=self.rtol,
            atol=atol,
            max_step=self.longest_step,
            nsteps=self.most_steps,
        )
        table = [states]
        for output in outputs[1:].tolist():
            reached = solver.integrate(output).copy() if output else states
            if raised:
                raise raised[0]
            if not (solver.successful() and np.isfinite(reached).all()):
                break
            table.append(reached)
        return np.array(table)
