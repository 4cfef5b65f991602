"""A peer counts only if it gives fastpg's numbers, or for a sampled method their distribution."""

import numpy as np
from scipy import stats

TOLERANCE = 1e-7
"""Relative, on the gap of every run."""
SIGNIFICANCE = 1e-4
"""Both sides are seeded, so a given cell passes always or never."""


class Disagreement(AssertionError):
    pass


def same_numbers(ours, theirs):
    return np.allclose(ours, theirs, rtol=TOLERANCE, atol=0)


def same_distribution(ours, theirs):
    """Run k solves the same problem on both sides, so each difference is symmetric about 0."""
    return stats.wilcoxon(ours, theirs).pvalue > SIGNIFICANCE


def check(program, theta, steps, gaps):
    """Run from `theta` to t = `steps` and compare. The gaps of half way are a control."""
    agree = same_distribution if program.method.sampled else same_numbers
    ours = gaps[: program.runs]
    program.start(theta, 1)
    program.advance(steps // 2)
    early = program.gap()
    program.advance(steps - program.t)
    theirs = program.gap()
    if not agree(ours, theirs):
        raise Disagreement(
            f"{program.form.name}: at t = {steps} the mean gap is {theirs.mean():.12g}, "
            f"and fastpg's is {ours.mean():.12g}; the worst run is off by "
            f"{np.max(np.abs(theirs / ours - 1)):.2g} relative"
        )
    if agree(ours, early):
        raise Disagreement(f"{program.form.name}: the check cannot tell half the steps from all")
