"""Each state's gap and soft gap, from the evaluated policy."""

from fastpg.kernels.evaluation import soft_cost
from fastpg.kernels.parts import Alias, Run, given, hook, scratch


class PlainGaps:
    gaps = soft_gaps = Alias("deficit")


class EntropicGaps:
    """The deficit includes entropy, so each gap takes a right-hand side of its own."""

    plain_loss = given("S", "A")
    gaps = scratch("S")
    soft_gaps = Alias("gaps")

    @hook
    def find_gaps(m: Run) -> None:
        for s in range(m.S):
            total = 0.0
            for a in range(m.A):
                total += m.weight[s, a] * m.plain_loss[s, a]
            m.gaps[s] = total * m.scale[s]
        solver = m.factored()
        solver.solve(m.gaps)


class SoftGaps(EntropicGaps):
    soft_gaps = scratch("S")

    @hook
    def find_soft_gaps(m: Run) -> None:
        for s in range(m.S):
            m.soft_gaps[s] = soft_cost(m, s)
        solver = m.factored()
        solver.solve(m.soft_gaps)
