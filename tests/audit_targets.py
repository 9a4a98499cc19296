"""A good kernel, and the same with faults planted in it."""

import math

import numpy as np

import certified_logei as cl


def good(z):
    return cl.log_h(z)


def good_log_ei(mean, std, best):
    return cl.log_ei(mean, std, best)


def banded(low, high, factor=1 + 1e-9):
    def log_h(z):
        return np.where((low < z) & (z < high), good(z) * factor, good(z))

    return log_h


def hidden_seam(z):
    """A mild second branch with a bad band a billionth wide at its start, at no named number."""
    seam = -float("7.31372")
    values = np.where(z < seam, good(z) * (1 + 2**-47), good(z))
    return np.where((z < seam) & (z > seam - 1e-9), values + 1e-6, values)


def clamped(z):
    return good(np.maximum(z, -70))


def truncated_series(z):
    a = np.maximum(-z, 1)
    series = -a * (a / 2) - math.log(2 * math.pi) / 2 - 2 * np.log(a) + np.log1p(-3 / a**2)
    return np.where(z < -17, series, good(z))


def nan_below(onset):
    return lambda z: np.where(z < onset, np.nan, good(z))


def scalar_textbook(z):
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return math.log(density + z * math.erfc(-z / math.sqrt(2)) / 2)


def rude(z):
    print("chatter")
    if (z < -30).any():
        raise RuntimeError("<script>alert(1)</script> [bold]x[/oops] \x1b[31m")
    return good(z)


def with_last_bits(function, salt):
    """`function` as another machine's libm might give it: each result moved by up to an ulp."""

    def moved(x):
        words = x.view(f"u{x.itemsize}")
        step = ((words ^ (words >> 7)) + salt) % 3
        other = np.nextafter(x, np.where(step == 1, np.inf, -np.inf).astype(x.dtype))
        return np.where((step == 0) | np.isin(x, (0, 1)) | ~np.isfinite(x), x, other)

    return lambda *arguments: moved(np.asarray(function(*arguments)))
