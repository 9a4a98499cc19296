"""Faulty copies of the kernels, each with a place where it is wrong. To add one, add a row.

A row's targets map "FAMILY OUTPUT..." to a `Near` or an `At`. The outputs are 0 for the value, then
the derivatives.
"""

import builtins
import functools
import importlib
import inspect
import math
import re
import types
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from certified_logei_kernels import catalog
from certified_logei_kernels.graph import body_of, trace

PACKAGE = "certified_logei_kernels"
BOTH, WIDE, NARROW = (64, 32), (64,), (32,)


class Near(NamedTuple):
    """An input with this z and std, then seeded neighbours, since rounding errors come and go."""

    z: float
    std: float = 1.0
    maximize = True

    def inputs(self, family, bits, count=400):
        to_format = np.dtype(f"float{bits}").type
        rng = np.random.default_rng(0)
        for wobble in [(1, 1), *rng.uniform(0.999, 1.001, (count - 1, 2))]:
            z, std = self.z * float(wobble[0]), float(to_format(self.std * wobble[1]))
            if family == "log_h":
                yield (float(to_format(z)),)
                continue
            gap = Fraction(z) * Fraction(std or 1)
            # The gap is shared unevenly, so that the kernel's subtraction rounds.
            fits = abs(gap) < Fraction(float(np.finfo(to_format).max)) * 2
            mean = float(to_format(float(gap * Fraction(0.37)))) if fits else 0.0
            yield mean, std, float(Fraction(mean) - gap)


class At(NamedTuple):
    """A kernel's inputs as they are, then with seeded neighbours of std."""

    arguments: tuple[float, ...]
    maximize: bool = True

    def inputs(self, family, bits, count=400):
        to_format = np.dtype(f"float{bits}").type
        mean, std, *others = self.arguments
        for wobble in [1, *np.random.default_rng(0).uniform(0.999, 1.001, count - 1)]:
            yield float(to_format(mean)), float(to_format(std * wobble)), *others


class Edit(NamedTuple):
    """In one module of the kernels, the one occurrence of `old` becomes `new`."""

    name: str
    module: str
    old: str
    new: str
    formats: tuple[int, ...]
    targets: dict[str, Near]

    def program(self, shipped, maximize):
        module = _loader(self.module, self.old, self.new)(catalog.KERNELS[shipped.name].__module__)
        return _traced(getattr(module, shipped.name), shipped.format, maximize)

    def stage(self, shipped):
        module = _loader(self.module, self.old, self.new)(f"{PACKAGE}.{self.module}")
        return body_of(getattr(module, shipped.name), shipped.format)


class Nudge(NamedTuple):
    """One stored constant grows by just enough of itself to break the claim."""

    name: str
    field: str
    index: int
    formats: tuple[int, ...]
    targets: dict[str, Near]

    def program(self, shipped, maximize, amount):
        values = list(getattr(shipped.format, self.field))
        values[self.index] *= 1 + amount
        fmt = replace(shipped.format, **{self.field: tuple(values)})
        return _traced(catalog.KERNELS[shipped.name], fmt, maximize)


def _traced(kernel, fmt, maximize):
    options = {"maximize": maximize} if catalog.has_direction(kernel.__name__) else {}
    return trace(kernel, fmt, **options)


@functools.cache
def _loader(edited, old, new):
    """Imports a copy of the package. Modules that the edit cannot reach stay the shipped ones."""

    @functools.cache
    def load(name):
        shipped = importlib.import_module(name)
        source = inspect.getsource(shipped)
        imported = re.findall(rf"^from ({PACKAGE}\.\w+) import", source, re.MULTILINE)
        if name == f"{PACKAGE}.{edited}":
            assert source.count(old) == 1, f"{edited}.py must hold {old!r} exactly once"
            source = source.replace(old, new)
        elif all(load(each) is importlib.import_module(each) for each in imported):
            return shipped
        copy = types.ModuleType(name)
        copy.__builtins__ = vars(builtins) | {"__import__": import_copy}
        exec(compile(source, f"<mutant of {name}>", "exec"), vars(copy))
        return copy

    def import_copy(name, *rest):
        return load(name) if name.startswith(PACKAGE + ".") else __import__(name, *rest)

    return load


def cancelling(z):
    """With the std at which log EI is near 0, so that every absolute error counts in full."""
    return Near(z, math.exp(z * z / 2 + 0.92) * (3 + z * z))


def _everything(near):
    return dict.fromkeys(["log_h 0 1", "log_ei 0 1 2", "ei 0 1", "log_pi 0 1 2"], near)


def _using_exp(near):
    return dict.fromkeys(["log_h 0 1", "log_ei 0 1 2", "ei 0 1 2", "log_pi 0 1 2"], near)


def _using_log(near):
    return dict.fromkeys(["log_h 0", "log_ei 0", "log_pi 0"], near)


def _using_low_z(near):
    return {"log_ei 0": cancelling(-near.z), "log_ei 2": near, "ei 2": near, "log_pi 0 1 2": near}


def _lognormal(mean, std, log_best, maximize):
    return {"log_ei_lognormal 0": At((mean, std, log_best), maximize)}


def _between(*arguments):
    return {"log_prob_between 0": At(arguments)}


# fmt: off
NUDGES = [
    Nudge("tail numerator", "tail_numerator", 2, BOTH, _everything(Near(-1.3))),
    Nudge("tail denominator", "tail_denominator", -1, BOTH,
          {"log_h 1": Near(-7.0), "log_ei 0": cancelling(-7.0), "ei 0": Near(-7.0)}),
    Nudge("exp", "expm1", 1, BOTH, _using_exp(Near(0.62))),
    Nudge("exp, last term", "expm1", -1, BOTH, {"ei 2": Near(-0.62)}),
    Nudge("log", "atanh", 1, BOTH, _using_log(Near(-0.24)) | {"log_pi 0": Near(-0.5)}),
    Nudge("log1p", "atanh", -1, BOTH, {"log_pi 0": Near(0.5)}),
    Nudge("log 2", "ln2", 0, NARROW, {"log_ei 0": cancelling(-9.0), "ei 0": Near(-9.0)}),
    Nudge("log 2, low word", "ln2", 1, WIDE, {"log_ei 0": cancelling(-30.0), "ei 0": Near(-30.0)}),
    Nudge("log sqrt(2 pi)", "log_root_two_pi", 1, BOTH, _using_log(Near(-0.1))),
    Nudge("tail in a slope", "tail_numerator", 2, BOTH,
          _lognormal(1.3, 0.9, 0.0, False) | _between(0.0, 1.0, 0.9, 1.4)),
    Nudge("exp in a decay", "expm1", 1, BOTH,
          _lognormal(0.3, 0.1, 0.0, True) | _between(0.0, 1.0, -0.75, 0.7)),
]

DROPPED_LOW_WORDS = [
    Edit("of mean - best", "standardise", "difference.low * after", "ZERO", WIDE,
         _using_low_z(Near(30.0, 1.7))),
    Edit("of the division", "primitives", "(fma(-high, b, a.high) + a.low) / b", "a.low / b", WIDE,
         _using_low_z(Near(30.0, 1.7))),
    Edit("of z in its square", "density", "-z.high, z.low,", "-z.high, 0.0,", WIDE,
         _using_low_z(Near(30.0, 1.7))),
    Edit("of z in ei", "ei", ", x.z, Pair", ", Pair(x.z.high), Pair", WIDE,
         {"ei 0 1 2": Near(-30.0, 1.7)}),
    Edit("of the square", "primitives", "fma(a, b, -high) if", "ZERO if", WIDE,
         _using_low_z(Near(30.0, 1.7))),
    Edit("of log sqrt(2 pi)", "density", "low - fmt.log_root_two_pi[1]", "low", WIDE,
         _using_log(Near(-0.5)) | _using_exp(Near(0.5))),
    Edit("of log 2 in exp", "exp", "fma(k, -fmt.ln2[1], low)", "low", WIDE, _using_exp(Near(0.6))),
    Edit("of exp's argument", "exp", "-fmt.ln2[1], low)", "-fmt.ln2[1], 0.0)", WIDE,
         _using_exp(Near(0.6))),
    Edit("of log 2 in log", "log", "fma(k, fmt.ln2[1], term.low)", "term.low", WIDE,
         _using_log(Near(-1.5))),
    Edit("of the log's term", "log", "[1], term.low)", "[1], 0.0)", WIDE, _using_log(Near(-0.5))),
    Edit("of an end's square", "between", "fma(a, low, product.low)", "0.0 * low", WIDE,
         {"log_prob_between 1": At((0.0, 1.7, -51.0, 90.0))}),
]

# No input is known at which these alone break a claim. The proved bound must still grow.
SLIGHT = [
    Edit("of z in the lognormal", "lognormal", "z.low, constant)", "0.0, constant)", WIDE,
         _lognormal(1e4, 30.0, 7.3, False)),
    Edit("of the log's sum", "log", " + total.low", "", WIDE,
         {"log_ei 0": Near(-2.2, 23.0)}),
    Edit("of z in the tail", "log_ei", "= q.tail.excess", "= 0.0", WIDE,
         {"log_ei 0": cancelling(-2.02)}),
]

MOVED_THRESHOLDS = [
    Edit("CERTAIN", "log_ei", "CERTAIN = 9.0", "CERTAIN = 7.0", WIDE,
         {"log_h 0 1": Near(7.01), "log_ei 0 1 2": Near(7.01, 0.125)}),
    Edit("CERTAIN, slightly", "log_ei", "CERTAIN = 9.0", "CERTAIN = 7.74", WIDE,
         {"log_h 1": Near(7.76), "log_ei 1": Near(7.76)}),
    Edit("CERTAIN, up", "log_ei", "CERTAIN = 9.0", "CERTAIN = 99.0", WIDE,
         {"log_h 0": Near(38.0), "log_ei 0": Near(38.0)}),
    Edit("HUGE, up", "standardise", "HUGE = 2.0**500", "HUGE = 2.0**900", WIDE,
         {"log_pi 1": Near(-3.0, 2.0**890)}),
    Edit("TINY", "standardise", "TINY = 2.0**-400", "TINY = 2.0**-1060", WIDE,
         {"log_ei 0": Near(-3.3, 1e-315), "ei 2": Near(-30.3, 1e-315)}),
    Edit("HUGE, up in float32", "standardise", "HUGE = 2.0**500", "HUGE = 2.0**900", NARROW,
         {"log_ei 0": Near(2.0**890)}),
    Edit("HUGE, down in float32", "standardise", "HUGE = 2.0**500", "HUGE = 2.0**129", NARROW,
         {"log_ei 0": Near(2.1, 3.3e38)}),
    Edit("HUGE, down", "standardise", "HUGE = 2.0**500", "HUGE = 2.0**-1010", WIDE,
         {"log_ei 0": Near(1.3, 2.0**-1005)}),
    Edit("SHRINK", "standardise", "GROW = 64, 200", "GROW = 0, 200", WIDE,
         {"log_ei 0 1 2": Near(-1.5, 1.6e308), "ei 0": Near(-1.5, 1.6e308)}),
    Edit("GROW", "standardise", "GROW = 64, 200", "GROW = 64, 0", WIDE,
         {"log_ei 0": Near(-3.3, 1e-315), "ei 2": Near(-30.3, 1e-315)}),
    Edit("TAIL_CAP", "tail", "TAIL_CAP = 2.0**70", "TAIL_CAP = 2.0**24", WIDE,
         {"log_h 1": Near(-1.01 * 2**24), "log_ei 1 2": Near(-1.01 * 2**24)}),
    Edit("TAIL_CAP in float32", "tail", "TAIL_CAP = 2.0**70", "TAIL_CAP = 2.0**64", NARROW,
         _using_log(Near(-1.1 * 2**64))),
    Edit("TAIL_CAP, up", "tail", "TAIL_CAP = 2.0**70", "TAIL_CAP = 2.0**120", WIDE,
         _everything(Near(-(2.0**119)))),
    Edit("DENSITY_VANISHES", "density", "{64: 56.0,", "{64: 52.0,", WIDE,
         {"ei 0": Near(-52.1, 3e306), "log_ei 2": Near(52.1, 1e-310),
          "log_pi 1 2": Near(52.1, 1e-310)}),
    Edit("DENSITY_VANISHES in float32", "density", "32: 32.0}", "32: 16.0}", NARROW,
         {"ei 0": Near(-18.1, 1e38), "log_ei 2": Near(18.1, 1e-40),
          "log_pi 1 2": Near(18.1, 1e-40)}),
    Edit("VANISHED", "density", "Scaled(ZERO, VANISHED.exponent)", "Scaled(ONE, real(-2000))", WIDE,
         {"ei 0": Near(-57.0, 1e305), "log_pi 1": Near(57.0, 1e-310)}),
    Edit("LOG_OVERFLOWS", "density", "= 1.5 * 2.0**512", "= 1.4 * 2.0**512", WIDE,
         _using_log(Near(-1.405 * 2**512))),
    Edit("LOG_OVERFLOWS, up", "density", "= 1.5 * 2.0**512", "= 2.0**600", WIDE,
         dict.fromkeys(["log_ei 0", "log_pi 0"], Near(-3.0 * 2**590, 1.7))),
    Edit("LIKELY", "log_pi", "LIKELY = 0.45", "LIKELY = 0.0", BOTH, {"log_pi 0": Near(0.01)}),
    Edit("LIKELY, up", "log_pi", "LIKELY = 0.45", "LIKELY = 7.0", BOTH, {"log_pi 0": Near(6.9)}),
    Edit("SPLIT_FLOOR", "scaled", "64: 2.0**-1000", "64: 2.0**-800", WIDE,
         {"log_ei 1": Near(3.0, 1e-305), "log_pi 1": Near(3.0, 1e-305)}),
    Edit("SPLIT_FLOOR in float32", "scaled", "32: 2.0**-300", "32: 2.0**-100", NARROW,
         {"log_ei 1": Near(3.0, 1e-35), "log_pi 1": Near(3.0, 1e-35)}),
    Edit("the sign of z", "standardise", "exponent, mean > best", "exponent, mean >= best", WIDE,
         {"log_pi 0": Near(0.0, 0.0)}),
    Edit("LIFT", "lognormal", "LIFT = 400", "LIFT = 0", WIDE, _lognormal(0.0, 1e-320, 0.0, False)),
    Edit("SMALL_STD", "lognormal", "SMALL_STD = 2.0**-40", "SMALL_STD = 2.0**-1070", WIDE,
         _lognormal(0.0, 1e-320, 0.0, False)),
    Edit("GAP_CAP", "lognormal", "GAP_CAP = 2.0**200", "GAP_CAP = 16.0", WIDE,
         _lognormal(-19.0, 1.0, 0.0, False)),
    Edit("LINEAR_DECAY", "lognormal", "DECAY = 2.0**-100", "DECAY = 2.0**-8", BOTH,
         _lognormal(0.003, 1e-14, 0.0, True)),
    Edit("DENSITY_CAP", "lognormal", "DENSITY_CAP = 16.0", "DENSITY_CAP = 3.0", BOTH,
         _lognormal(-3.1, 1.0, 0.0, False)),
    Edit("the lognormal's overflow", "lognormal", "1.25 * 2.0**513", "1.25 * 2.0**512", WIDE,
         _lognormal(1.3 * 2.0**512, 1.0, 0.0, False)),
    Edit("SMALL_DECAY", "mills", "SMALL_DECAY = 0.3125", "SMALL_DECAY = 2.0", BOTH,
         _lognormal(1.7, 0.5, 0.0, True) | _between(0.0, 1.0, 0.5, 2.0)),
    Edit("FULL_DECAY", "mills", "FULL_DECAY = 700.0", "FULL_DECAY = 7.0", BOTH,
         _lognormal(7.0, 0.5, 0.0, True) | _between(0.0, 1.0, 0.5, 3.8)),
    Edit("NARROW", "between", "NARROW = 70", "NARROW = 8", BOTH, _between(0.0, 1.0, 1.0, 1.003)),
    Edit("LIKELY in an interval", "between", "LIKELY = 0.32", "LIKELY = 0.9", BOTH,
         _between(0.0, 1.0, -0.2, 0.2)),
]

FLIPPED_SIGNS = [
    Edit("of the excess", "tail", "g1 = a + excess", "g1 = a - excess", BOTH,
         _everything(Near(-6.0))),
    Edit("of the excess, far out", "tail", "g1 = a + excess", "g1 = a - excess", WIDE,
         {"log_h 1": Near(-3e7), "log_ei 1 2": Near(-3e7)}),
    Edit("of exp's square", "exp", "fma(r * r,", "fma(-r * r,", BOTH, _using_exp(Near(0.6))),
    Edit("of log's cube", "log", "return square *", "return -square *", BOTH,
         _using_log(Near(-0.24))),
    Edit("of the low word of z", "density", "fma(-z.high,", "fma(z.high,", WIDE,
         _using_low_z(Near(6.0, 1.7))),
    Edit("in Phi", "log_ei", "fma(-q.density,", "fma(q.density,", BOTH,
         {"log_h 1": Near(4.9), "log_ei 1": Near(4.9)}),
    Edit("in ei's Phi", "ei", "1.0 - smaller_side", "1.0 + smaller_side", BOTH,
         {"ei 1": Near(4.9)}),
    Edit("of ei's spread", "ei", "0.0) + spread", "0.0) - spread", BOTH, {"ei 0": Near(4.0)}),
    Edit("of log1p's argument", "log_pi", "(fmt, -miss)", "(fmt, miss)", BOTH,
         {"log_pi 0": Near(5.0)}),
    Edit("of log_pi's d_std", "log_pi", "x.improves, -size", "x.improves, size", BOTH,
         {"log_pi 2": Near(1.0)}),
    Edit("of the scaling", "standardise", "0.0, SHRINK)", "0.0, -SHRINK)", WIDE,
         {"log_ei 0 1 2": Near(-1.0, 1e200), "ei 0": Near(-1.0, 1e200)}),
    Edit("of std's square", "lognormal", "0.5 if maximize else -0.5", "0.5", BOTH,
         _lognormal(-2.0, 0.5, 0.0, False)),
    Edit("of the mean of y", "lognormal", "fma(0.25 * std,", "fma(-0.25 * std,", BOTH,
         _lognormal(1.0, 0.01, 0.0, True)),
    Edit("of the halves", "between", "fma(PEAK_DENSITY,", "fma(-PEAK_DENSITY,", BOTH,
         _between(0.0, 1.0, -0.1, 0.3)),
]

FAULTY_DEVIATIONS = [
    Edit("dropped low word", "standardise", "difference.low * after", "ZERO", WIDE, {}),
    Edit("flipped sign", "standardise", "x.z.low, -x.z.low", "x.z.low, x.z.low", WIDE, {}),
    Edit("moved cap", "standardise", "CAP = 2.0**", "CAP = 3.0 + 0 * ", WIDE, {}),
]
# fmt: on
