"""Why a solve did not converge: a stable code for programs, and the one table of wordings and advice for people.

Code raises `Unsolvable(failures.BLOWS_UP.format(name=..., moment=...))`, and tests `.cause`, never the English.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Cause(StrEnum):
    """The values of `report.cause`. Programs rely on them, so a code is never renamed."""

    BLOWS_UP = "blows_up"
    LEAVES_DOMAIN = "leaves_domain"
    SINGULAR = "singular"
    SENSITIVE = "sensitive"
    PRECISION = "precision"
    NOT_UNIQUE = "not_unique"
    NO_SOLUTION = "no_solution"
    ZENO = "zeno"
    SLIDING = "sliding"
    BAD_EVENT = "bad_event"
    TOO_DETAILED = "too_detailed"
    INACCURATE = "inaccurate"
    NOT_SMOOTH = "not_smooth"
    NO_OPTIMUM = "no_optimum"
    NO_POSTERIOR = "no_posterior"
    REFERENCE_DIFFERS = "reference_differs"
    OUT_OF_STEPS = "out_of_steps"
    OUT_OF_TIME = "out_of_time"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Failure:
    """What went wrong and what to try, each as a clause. In the table below they have fields for `format`."""

    cause: Cause
    finding: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.finding}; {self.advice}" if self.advice else self.finding

    def format(self, **facts: object) -> Self:
        """Fill in the fields of a wording from the table."""
        return replace(self, finding=self.finding.format(**facts), advice=self.advice.format(**facts))

    def within(self, context: str) -> Self:
        """Say in which part of a larger problem this happened, such as one member of a family."""
        return replace(self, finding=f"{context}, {self.finding}")


class Unsolvable(Exception):
    """Internal: a well-formed problem cannot be taken further. Its `failure` goes into the verdict."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


# Any solve. A `moment` reads "t = 1.5".

INTERRUPTED = Failure(Cause.INTERRUPTED, "training was interrupted")
INTERRUPTED_CHECKS = Failure(Cause.INTERRUPTED, "the solve was interrupted before its checks were done")
OUT_OF_TIME = Failure(Cause.OUT_OF_TIME, "training reached its limit of {seconds:g} s", "raise max_seconds")
ABOVE_TOLERANCE = Failure(
    Cause.INACCURATE, "the estimated error of {error:.1e} is above the tolerance", "try a larger tol or a shorter span"
)
NO_ESTIMATE = Failure(Cause.INACCURATE, "training ended without an estimate of the error", "try a shorter span")
IMPRECISE = Failure(
    Cause.PRECISION, "the tolerance is beyond what double precision gives for this problem", "raise tol"
)
UNMET_CONDITION = Failure(
    Cause.NO_SOLUTION,
    "the problem has no solution: the other conditions determine one, and it misses the condition in {place} "
    "by {miss:.3g}",
    "remove it (or let `fit:` find a constant)",
)
UNMET_CONDITION_OF_FIT = replace(UNMET_CONDITION, advice="the unknowns could not be moved to meet it: remove it")
UNREACHED_CONDITION = Failure(
    Cause.NO_SOLUTION, "the solution stops before the time of the condition in {place}", "remove that condition"
)

# Initial values. `where` reads "at t = 0".

START_NOT_FINITE = Failure(
    Cause.SINGULAR,
    "{name} is not a finite real number {where}, with the values that the conditions give",
    "look for a division by zero or a root of a negative number; for 0/0, start a little away from zero",
)
START_INCONSISTENT = Failure(
    Cause.NO_SOLUTION,
    "no values {where} satisfy both the equations and the conditions",
    "check the conditions, or say where to look with a first guess (guess: NAME = ...)",
)
START_UNDETERMINED = Failure(
    Cause.NOT_UNIQUE, "the solution is not unique: the equations and conditions leave some values {where} free"
)
START_AMBIGUOUS = Failure(
    Cause.NOT_UNIQUE,
    "the solution is not unique: {where}, {name} can be {first:.6g} or {second:.6g}",
    "pick the branch with a first guess (guess: {variable} = ...)",
)
BRANCHING = Failure(
    Cause.NOT_UNIQUE,
    "the solution is not unique: the equations are singular or take a root of zero at the start, and other solutions "
    "branch off there",
    "start a little away from that point",
)
BRANCHING_LATER = Failure(
    Cause.NOT_UNIQUE,
    "the solution is not unique: the equations are singular at {moment}, and other solutions branch off there",
    "end the span before that",
)

# Marching.

_END_EARLIER = "end the span before that, or check the equations and their signs"
BLOWS_UP = Failure(Cause.BLOWS_UP, "{name} blows up near {moment}", _END_EARLIER)
LEAVES_DOMAIN = Failure(
    Cause.LEAVES_DOMAIN, "the solution leaves the domain of a function in the equations at {moment}", _END_EARLIER
)
SINGULAR = Failure(
    Cause.SINGULAR, "the equations are singular at {moment}, and no single solution continues past it", _END_EARLIER
)
SENSITIVE = Failure(
    Cause.SENSITIVE,
    "the solution is so sensitive (chaotic or unstable) that errors grow past the tolerance even at the limit of "
    "double precision",
    "shorten the span or raise tol",
)
TOO_MANY_WINDOWS = Failure(
    Cause.TOO_DETAILED, "the solution has more detail than the limit of {limit:,} windows can hold", "shorten the span"
)
DELAY_NOT_POSITIVE = Failure(Cause.NO_SOLUTION, "a delay is not positive")
DELAY_LOOKS_AHEAD = Failure(
    Cause.NO_SOLUTION, "at {moment} a delay turns negative, so that the equations need a future value", _END_EARLIER
)

# Switches and events.

ZENO = Failure(
    Cause.ZENO, "events pile up at {moment}", "end the span before that, or add a `when` that stops the solve"
)
SLIDING = Failure(
    Cause.SLIDING,
    "at {moment} the switch in {place} pushes the solution back from both sides, and it cannot slide along it",
    "for that, the switch must compare states and time, no event may read it, and the conditions must be at the start",
)
EVENT_NOT_FINITE = Failure(Cause.BAD_EVENT, "the event in {place} gives a value that is not finite")
EVENT_BREAKS_CONSTRAINTS = Failure(
    Cause.BAD_EVENT, "the values no longer meet the algebraic equations", "check what the events assign"
)
SWITCH_BREAKS_CONSTRAINTS = Failure(
    Cause.BAD_EVENT, "a switch moves an algebraic equation to where the variables cannot follow", "smooth the switch"
)

# Boundary problems.

NONE_FOUND = Failure(
    Cause.NO_SOLUTION,
    "no solution was found: Gauss-Newton failed from every start, and so did continuation from an easier problem",
    "there may be none; if there is, give a `guess:` near it",
)
FREE_MODE = Failure(
    Cause.NOT_UNIQUE,
    "the problem has no unique solution: the conditions leave a mode of the equations free, or nearly so, and it has "
    "none or many",
    "change a condition or a constant",
)
UNSETTLED_CURVE = Failure(
    Cause.NOT_SMOOTH,
    "a rough solution was found, but Gauss-Newton does not settle on a finer one: the equations may not be smooth "
    "along it, as where it rests on a switch or on the zero of a root",
    "end the span where such a region begins, as a free end",
)
SINGULAR_POINT = Failure(
    Cause.SINGULAR,
    "the curve keeps changing as the windows shrink toward {moment}, where the equations are singular",
    "a condition there may be one that no solution meets",
)
UNRESOLVED = Failure(
    Cause.TOO_DETAILED,
    "the solution has more detail than the windows can hold, or the equations are singular in the span",
)
OUTSIDE_DOMAIN = Failure(
    Cause.LEAVES_DOMAIN,
    "the only curve found leaves the domain of a function in the equations",
    "give a `guess:` inside it",
)
THROUGH_POLE = Failure(
    Cause.SINGULAR,
    "the only curve found runs through a pole of the equations at {moment}, so it is no solution",
    "there may be none; if there is, give a `guess:` near it",
)
OUT_OF_BOUNDS = Failure(
    Cause.NO_SOLUTION, "the solution found has {name} = {value:.6g}, outside its bounds", "give another start"
)
NO_END = Failure(
    Cause.NO_SOLUTION,
    "no solution was found for any length of the span that was tried",
    "there may be none; if there is, give the unknown end a start near it, and a `guess:`",
)
NO_CYCLE = Failure(
    Cause.NO_SOLUTION,
    "no cycle was found: from every start, forward and backward in time, the orbit comes to rest, escapes or does not "
    "close, and a state of rest is no cycle",
    "there may be none; an unstable one needs a `guess:` of its shape and a start for its period",
)
MANY_CYCLES = Failure(
    Cause.NOT_UNIQUE,
    "the conditions pick out no single cycle: orbits close, but none meets the conditions or, as where an energy is "
    "conserved, none stands alone",
    "check the condition that says where the cycle starts, or give all the values at the start",
)

# Infinite spans. An `end` is the farthest at which the span was cut off.

NO_LIMIT = Failure(
    Cause.NO_SOLUTION,
    "no solution was found that has the stated limit: with the span cut off ever further out, up to {end}, the curve "
    "keeps changing",
    "there may be none, or it may approach its limit too slowly; check the conditions at infinity",
)
LIMIT_DECIDES_NOTHING = Failure(
    Cause.NOT_UNIQUE,
    "the problem has no unique solution: the solutions nearby all tend to the same limit, so a condition at {end} "
    "determines nothing",
    "replace it by a condition at a finite point, or give any unknown constant a value",
)
DRIFTS = Failure(
    Cause.NO_SOLUTION,
    "no solution joins the two limits: a wave between them exists only if it travels",
    "add a term such as c*y' with `fit: c` to find its speed",
)
NEVER_SETTLES = Failure(
    Cause.TOO_DETAILED,
    "up to {end}, the solution neither comes to rest nor grows as a power, so it cannot be given for all times",
    "give the span a finite end",
)
LOST_BEFORE_SETTLING = Failure(
    Cause.PRECISION,
    "up to {end}, the solution neither comes to rest nor grows as a power, and double precision cannot follow it much "
    "further to the tolerance",
    "give the span a finite end, or raise tol",
)

# Spectra.

TOO_FEW_MODES = Failure(
    Cause.NO_SOLUTION, "only {found} of the {wanted} modes could be found", "ask for fewer, or widen the bounds"
)
COMPLEX_MODE = Failure(
    Cause.NO_SOLUTION,
    "among the modes asked for is a pair with complex eigenvalues",
    "ask for fewer, or state the problem with complex numbers and find that pair from a start",
)
IN_CONTINUUM = Failure(
    Cause.NO_SOLUTION,
    "there is no such mode: toward {end} the solutions oscillate for ever, so the spectrum there is continuous, and a "
    "state that seems bound is a resonance",
    "give the span a finite end to find the resonance",
)
NO_LOWEST_MODE = Failure(
    Cause.NO_SOLUTION,
    "there is no lowest mode: ever shorter windows hold ever lower ones, as where a potential falls as -1/r^2",
    "end the span short of the singular point",
)
OTHER_MODE = Failure(Cause.NO_SOLUTION, "training went from this mode to another", "give it a start and a `guess:`")

# Fits.

NO_FIT = Failure(
    Cause.NO_OPTIMUM,
    "no start led to a fit; from the first, {finding}",
    "give the unknowns starts or bounds, or check the model",
)
NO_OPTIMUM = Failure(
    Cause.NO_OPTIMUM,
    "the fit did not settle at an optimum: the sum of squares could still fall, but no step lowers it",
    "give the unknowns starts or bounds, or fix some of them",
)
NO_NEARBY_SOLUTION = Failure(Cause.NO_SOLUTION, "the boundary problem has no solution near the last one")
MORE_DETAIL_THAN_DATA = Failure(Cause.TOO_DETAILED, "the solution has far more detail than the data")
STOPS_BEFORE_DATA = Failure(Cause.NO_SOLUTION, "an event stops the solution before the last of the data")
PREDICTIONS_NOT_FINITE = Failure(Cause.LEAVES_DOMAIN, "the predictions for the data are not finite")
EQUATIONS_NOT_FINITE = Failure(Cause.LEAVES_DOMAIN, "the equations have no finite value on the data")
IMPOSSIBLE_OBSERVATION = Failure(
    Cause.LEAVES_DOMAIN,
    "the noise makes {name} = {value:g} at {moment} impossible, where the model predicts {prediction:.3g} (its scale "
    "must be positive, and so must the prediction for counts and logarithms)",
)
IMPROPER_POSTERIOR = Failure(
    Cause.NO_POSTERIOR, "there is no posterior to draw from: nothing confines {names}", "add bounds or priors"
)
CHAINS_NOT_MIXED = Failure(
    Cause.NO_POSTERIOR,
    "the draws from the posterior cannot be trusted: the chains have not settled for {names}",
    "add priors or narrower bounds, or fix an unknown that the data hardly determine",
)
NOT_SMOOTH_IN_UNKNOWNS = Failure(Cause.NOT_SMOOTH, "the solution does not depend smoothly on the unknowns")

# Families. A `member` reads "k = 2, m = 0.5".

_NARROW = "narrow the ranges, shorten the span, raise tol, or use `symode sweep`"
MEMBER_FAILS = Failure(Cause.NO_SOLUTION, "the member at {member} fails: {failure}", "narrower ranges may leave it out")
MEMBERS_STOP_APART = Failure(
    Cause.NOT_SMOOTH,
    "an event stops the members at different times, so they share no span",
    "end the span before the first stop, or use `symode sweep`",
)
SWITCH_IN_BOX = Failure(
    Cause.NOT_SMOOTH,
    "the varied constants throw the switch in {place}, so the solution is not smooth in them",
    "train a family on each side of it",
)
SINGULAR_IN_BOX = Failure(
    Cause.NOT_SMOOTH,
    "near {member} the boundary problem has no solution or several (a resonance or a bifurcation)",
    "narrow the ranges to one side of that, or use `symode sweep`",
)
ABRUPT_CHANGE = Failure(
    Cause.NOT_SMOOTH,
    "the solution changes abruptly near {member} (a bifurcation, a separatrix, chaos or a jump that moves)",
    "narrow the ranges to one side of that, shorten the span, or use `symode sweep`",
)
MOVING_FEATURE = Failure(
    Cause.NOT_SMOOTH,
    "a kink, a jump or a front moves with the constants, and a family follows it too slowly (worst at {member})",
    _NARROW,
)
DETAIL_IN_CONSTANTS = Failure(
    Cause.TOO_DETAILED,
    "the solution varies with the constants in more detail than a family can hold (worst at {member})",
    _NARROW,
)
DETAIL_IN_TIME = Failure(
    Cause.TOO_DETAILED,
    "the members together have more detail in time than a family can hold (worst at {member})",
    _NARROW,
)
FAMILY_STALLS = Failure(Cause.INACCURATE, "more members no longer lower the error (worst at {member})", _NARROW)
THROUGH_ZERO = Failure(
    Cause.INACCURATE,
    "a variable passes through zero for all times inside the ranges, as near {member}, where its error cannot stay "
    "small beside its own size (members over {share:.1%} of the ranges away are within the tolerance)",
    "choose ranges on one side",
)
IMPRECISE_FAMILY = Failure(
    Cause.PRECISION, "the tolerance is beyond what double precision gives over these ranges", "raise tol or narrow them"
)

# The members of a layer, and their gradients.

INPUT_NOT_FINITE = Failure(Cause.NO_SOLUTION, "an input is NaN or infinite")
GRADIENT_INACCURATE = Failure(
    Cause.INACCURATE,
    "shorter windows do not bring the gradient within ten times the tolerance",
    "it may be infinite; if a module has kinks, as ReLU has, use a smooth activation or raise tol",
)
JUMP_NOT_DIFFERENTIABLE = Failure(
    Cause.NOT_SMOOTH,
    "the time of the jump at {moment} has no derivative: it meets another jump, grazes its level, or comes through "
    "a varying delay",
)

# Integral terms and fractional derivatives.

KERNEL_TOO_COARSE = Failure(
    Cause.INACCURATE,
    "the kernel of an integral term or a fractional derivative cannot be approximated well enough: the estimated "
    "error is {error:.1e}",
    "try a larger tol or a shorter span",
)
QUADRATURE_DIFFERS = Failure(
    Cause.REFERENCE_DIFFERS,
    "an integral term or a fractional derivative differs by {error:.1e} from its quadrature along the solution",
    "try a smaller tol",
)

# Deep networks.

OUT_OF_STEPS = Failure(Cause.OUT_OF_STEPS, "training used all its {steps:,} steps")
OUT_OF_WORK = Failure(Cause.OUT_OF_STEPS, "training gave up after {steps:,} steps")
CURVE_IS_OFF = Failure(Cause.INACCURATE, "the network's curve is off by {error:.1e} of its size, whatever its loss")

# The reference solve. Here a `member` reads " at k = 2", or is empty.

REFERENCE_DIFFERS = Failure(
    Cause.REFERENCE_DIFFERS,
    "the solution differs by {error:.1e} from the reference solve{member}, which is accurate to {accuracy:.1e}",
    "try a smaller tol or a shorter span",
)
REFERENCE_ENDS_ELSEWHERE = Failure(
    Cause.REFERENCE_DIFFERS,
    "the solution ends at {end:.6g}, and the reference solve at {reference_end:.6g}",
    "check the event that stops it, or try a smaller tol",
)
REFERENCE_SENSITIVE = Failure(
    Cause.SENSITIVE,
    "the solution differs by {error:.1e} from the reference solve{member}, whose own runs differ by {accuracy:.1e}: "
    "the problem is too sensitive for either to be trusted",
    "shorten the span or raise tol",
)
NOT_STEADY = Failure(
    Cause.NO_SOLUTION,
    "{name} is still changing after a time of {duration:g}, and so reaches no steady state",
    "if it is only slow, add 'lasting {longer:g}' to the 'steady:' statement",
)
