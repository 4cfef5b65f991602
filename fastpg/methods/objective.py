"""The gradient of the objective, and its value at a trial point."""

from fastpg.kernels.arrays import dot
from fastpg.kernels.evaluation import soft_cost, visit
from fastpg.kernels.lanes import Lanes
from fastpg.kernels.parts import Array, Run, formula, given, scratch
from fastpg.kernels.softmax import if_available


def barrier_slope(m: Run, s: int, a: int) -> Lanes:
    """The gradient of barrier * (mean over states and actions of log pi) in the logits."""
    return if_available(m, s, a, m.barrier_per_state * (m.uniform_prob[s] - m.pi[s, a]), 0.0)


def logit_gradient(m: Run, occupancy: Array, advantage: Array, s: int, a: int) -> Lanes:
    """G(s,a) = d(s) pi(a|s) Adv(s,a) / (1-gamma), plus the barrier's gradient."""
    factor = m.scale[s] if m.bandit else m.scale[s] * m.horizon * occupancy[s]
    slope = (factor * m.weight[s, a]) * advantage[s, a]
    if m.has_barrier:
        return slope + barrier_slope(m, s, a)
    return slope


class Objective:
    soft_deficit = scratch("S")

    @formula("S", "A")
    def exact_slope(m: Run, s: int, a: int) -> Lanes:
        return logit_gradient(m, m.exact_occupancy, m.exact_advantage, s, a)

    def objective_gap(m: Run) -> Lanes:
        """The gap from mu of a run that has just been evaluated and can `solve`."""
        if m.soft:
            return m.solve_gap()
        return dot(m.mu, m.deficit)

    def solve_gap(m: Run) -> Lanes:
        for s in range(m.S):
            m.soft_deficit[s] = soft_cost(m, s) if m.soft else m.cost[s]
        m.solve(m.soft_deficit)
        return dot(m.mu, m.soft_deficit)

    def gap_at(m: Run, point: Array) -> Lanes:
        """The objective's gap from mu at theta = `point`."""
        trial = visit(m, point)
        trial.factor_policy()
        return trial.solve_gap()

    def grad_at(m: Run, point: Array, out: Array) -> Lanes:
        """Write the exact gradient at theta = `point` to `out`, and return the gap there."""
        trial = visit(m, point)
        trial.solve_values()
        trial.finish_evaluation()
        trial.pull_back(trial.exact_slope, out)
        return trial.objective_gap()


class Barrier:
    barrier_per_state = given()
    uniform_prob = given("S")
