"""The loop that every method runs, and the parts that record it."""

from math import nan

from fastpg.kernels.arrays import copy
from fastpg.kernels.lanes import Lanes, where
from fastpg.kernels.parts import Hook, Run, formula, hook, part, scratch, shared, state
from fastpg.methods.metrics import Metric


class Loop:
    t = scratch(kind="int64")
    times = shared("one", kind="int64")  # the saved times from here on, and then a 0
    traces = shared("one", "columns", kind="lanes")
    first_eta = state()
    first_tau = state()

    # Hooks, in the order in which they run.
    start = restore = choose_tau = find_logits = estimate = begin_batch = end_batch = Hook()
    find_directions = choose_eta = find_gaps = find_soft_gaps = track = record = Hook()
    after_update = record_update = forward = backward = Hook()

    def advance(m: Run, first: int, last: int, unpacked: int) -> None:
        """Steps first..last. Step t measures theta_t, and then replaces it by theta_{t+1}."""
        m.t = first - 1
        if first == 1:
            m.start()
        if unpacked:
            m.restore()
        row = 0
        for t in range(first, last + 1):
            m.t = t
            saving = t == m.times[row]
            m.choose_tau()
            m.assess(saving)
            m.estimate()
            m.find_directions()
            m.choose_eta()
            if m.tracks_gaps or saving:
                m.find_gaps()
            if m.tracks_soft_gaps or saving:
                m.find_soft_gaps()
            m.track()
            if saving:
                m.record(row)
                if t == last:
                    copy(m.theta, m.last_theta)
            m.update()
            m.after_update()
            if saving:
                m.record_update(row)
                row += 1
                if t == 1:
                    m.first_eta, m.first_tau = m.eta, m.tau

    def assess(m: Run, saving: bool) -> None:
        """As much of the policy and its evaluation as this step needs."""
        if m.always_weighs or saving:
            m.find_logits()
            m.weigh()
        if m.always_evaluates or saving:
            m.evaluate()
        elif m.always_occupies:
            m.factor_policy()
            m.solve_occupancy()


class NoEta:
    @formula()
    def eta(m: Run) -> Lanes:
        return nan


def recorder(metric: Metric, column: int) -> type:
    """Save a metric in a column of the traces."""
    measure = metric.measure

    def record(m: Run, row: int) -> None:
        m.traces[row, column] = measure(m)

    return part(**{"record_update" if metric.of_update else "record": hook(record)})


def policy_recorder(metric: Metric, column: int) -> type:
    """Save the policy in the S * A columns from this one on."""
    measure = metric.measure

    def record(m: Run, row: int) -> None:
        for i in range(m.SA):
            m.traces[row, column + i] = measure(m, i)

    return part(record=hook(record))


def watcher(metric: Metric, first: int, end: int) -> type:
    """Note the first t at which a metric reaches each of the targets first..end."""
    measure, sign = metric.measure, -1.0 if metric.rises else 1.0

    def track(m: Run) -> None:
        value = sign * measure(m)
        for s in range(m.S):
            value = value + 0.0 * m.scale[s]  # a minimum would hide a diverged policy's NaN
        for k in range(first, end):
            reached = (m.hit[k] < 0.0) & (value <= sign * m.target[k])
            m.hit[k] = where(reached, m.t, m.hit[k])

    hooks = {"after_update" if metric.of_update else "track": hook(track)}
    return part(**hooks, hit=scratch("targets"), target=shared("targets"))
