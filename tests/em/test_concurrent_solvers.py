"""Which solvers a race keeps, and when it ends."""

from types import SimpleNamespace

from daskmix.core.queries import drive
from daskmix.em.loop import ConcurrentSolvers, converge


class Scripted:
    """A solver whose merit and gap at each step are given. It stays at the last of them."""

    def __init__(self, *states):
        self.states, self.steps = list(states), -1
        self._advance()

    def _advance(self):
        self.steps += 1
        adjusted_objective, self._gap = self.states[min(self.steps, len(self.states) - 1)]
        self.state = SimpleNamespace(
            adjusted_objective=lambda unit: adjusted_objective, rounding_error=0.0
        )

    def step(self):
        yield []
        self._advance()

    def remaining_gain(self, tol):
        return self._gap


def raced(*solvers):
    race = ConcurrentSolvers(solvers, 1.0)
    assert drive(converge(race, 1e-3, 50), SimpleNamespace(answer=list))
    return race.state.adjusted_objective(1.0)


def test_a_slow_solver_can_still_win():
    assert raced(Scripted((0, 9), (5, 0)), Scripted((-9, 30), (1, 9), (4, 5), (8, 0))) == 8


def test_a_hopeful_straggler_does_not_hold_up_the_end():
    straggler = Scripted((-100, 1e9))
    assert raced(Scripted((0, 9), (4, 1), (5, 0)), straggler) == 5
    assert straggler.steps == 5


def test_the_leader_stays_when_rounding_makes_its_gap_negative():
    assert raced(Scripted((0, 9), (5, -1e-8)), Scripted((-50, 1))) == 5


def test_a_solver_that_has_converged_or_cannot_catch_up_takes_no_more_steps():
    done, hopeless = Scripted((3, 0)), Scripted((-50, 1))
    assert raced(done, hopeless, Scripted((0, 9), (4, 1), (5, 0))) == 5
    assert done.steps == hopeless.steps == 0


def test_without_a_tolerance_every_solver_takes_every_step():
    solvers = Scripted((0, 0)), Scripted((-9, 0), (-9, 0), (1, 0))
    race = ConcurrentSolvers(solvers, 1.0)
    assert not drive(converge(race, 0, 4), SimpleNamespace(answer=list))
    assert [each.steps for each in solvers] == [4, 4] and race.state.adjusted_objective(1.0) == 1
