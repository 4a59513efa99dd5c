"""The search for the best maximum on a subsample: varied starts, then moves from the best."""

from collections.abc import Callable

import numpy as np

from daskmix.em.subsample import Subsample
from daskmix.search.halving import ShortRun, successive_halving
from daskmix.search.moves import Moves
from daskmix.search.proposals import Proposal
from daskmix.search.starts import k_means_of, varied_starts, with_spares
from daskmix.search.stopping_rule import StoppingRule

_LEAST_GAIN = 0.3  # the least gain that counts, in nats of the subsample's own rows
_FIRST_STARTS = 4
_MANY_COMPONENTS = 12  # from this many components, random starts seldom place them all
_PASSES, _OPERATIONS = 100, 1e12  # the budget is the larger of these two
_STEPS_EACH = 60  # the assumed cost of one start or one round of moves


def _effort(subsample: Subsample, components: int) -> int:
    """A level of effort from 0 to 3. It rises with the components, and is low for tiny fits."""
    cheap = subsample.data_summary.rows >= 100 * len(subsample.tile)  # compared with one full pass
    return min(components // 3 + int(cheap), int(len(subsample.tile) * components / 2000), 3)


def _affordable(subsample: Subsample, run: ShortRun) -> int:
    """How many starts, or rounds of moves, to pay for. This binds only on very large models."""
    passes = max(_PASSES * subsample.data_summary.rows, _OPERATIONS / run.state.model.n_parameters)
    return max(int(passes / len(subsample.tile) / _STEPS_EACH), 1)


def search(
    subsample: Subsample,
    components: int,
    starts: int | None,
    max_iter: int,
    rng: np.random.Generator,
) -> list[ShortRun]:
    """Return the best maxima found on the subsample, the best first.

    Unless the user fixed the number of ``starts``, a few are tried first, and the stopping rule
    decides whether further starts and moves are needed.
    """
    if components == 1:
        return subsample.drive(
            successive_halving(
                [subsample.model_from_memberships(np.ones((1, len(subsample.tile))))], subsample, 0
            )
        )
    models = varied_starts(subsample, components, starts or _FIRST_STARTS, rng)
    if components >= _MANY_COMPONENTS and not starts:
        partition = with_spares(k_means_of(10), 0.5)
        labels = partition(subsample.embedding, subsample.foreground_weights, components, rng)
        models.append(subsample.model_from_labels(labels, components))
    found, persevere = subsample.drive(successive_halving(models, subsample, max_iter)), True
    if not starts:
        found, rule = _repair(subsample, found, max_iter, rng)
        best = found[0]
        if rule.is_final(agreed=best.n_starts > 1 or len(models) == 1):
            best.margin = rule.margin
            return [best]
        persevere = not rule.is_likely_final()
        more = 4 + 4 * _effort(subsample, components) if persevere else 4
        more = min(more, _affordable(subsample, best) - _FIRST_STARTS)
        models = varied_starts(subsample, components, max(more, 0), rng, _FIRST_STARTS)
        found = subsample.drive(successive_halving(models, subsample, max_iter, found))
    found = improve(subsample, found, max_iter, rng, persevere)
    if not subsample.is_all_rows:
        found[0].margin = StoppingRule(subsample, found[0].state, rng).margin
    return found


def _repair(
    subsample: Subsample, found: list[ShortRun], max_iter: int, rng: np.random.Generator
) -> tuple[list[ShortRun], StoppingRule]:
    """With many components, first make the moves that clearly help. They beat further starts."""
    rule = StoppingRule(subsample, found[0].state, rng)
    components = found[0].state.model.n_components
    for _ in range(
        min(components, _affordable(subsample, found[0])) if components >= _MANY_COMPONENTS else 0
    ):
        if not rule.is_repairable():
            break
        best, moves, proposals = found[0], rule.moves, rule.proposals
        makers = [*moves.pairings(proposals)[:2], *moves.combinations(proposals)]
        models = subsample.map(lambda make: make(), makers)
        found = subsample.drive(successive_halving(models, subsample, max_iter, found[:8]))
        if found[0] is not best:
            rule = StoppingRule(subsample, found[0].state, rng)
        if found[0].adjusted_objective < best.adjusted_objective + _LEAST_GAIN * subsample.unit:
            break
    return found, rule


def improve(
    subsample: Subsample,
    found: list[ShortRun],
    max_iter: int,
    rng: np.random.Generator,
    persevere: bool = True,
    proposals: Callable[[Moves], list[Proposal]] = Moves.proposals,
) -> list[ShortRun]:
    """Make split-and-merge moves from the best run until they stop finding better maxima.

    It gives up sooner if many starts agreed, or without ``persevere``. ``proposals`` lists the ways
    to add a component.
    """
    components = found[0].state.model.n_components
    effort = _effort(subsample, components) if persevere else 0
    untried = None
    failures = 0
    patience = 1 if found[0].n_starts >= 3 + effort else 1 + effort
    for _ in range(min(10 + components, _affordable(subsample, found[0]))):
        if untried is None:
            moves = Moves(subsample, found[0].state.model, rng)
            untried = moves.pairings(proposals(moves))
        if not untried:
            break
        batch, untried = untried[: 4 + effort], untried[4 + effort :]
        threshold, models = found[0].adjusted_objective, subsample.map(lambda make: make(), batch)
        found = subsample.drive(successive_halving(models, subsample, max_iter, found[:8]))
        if found[0].adjusted_objective > threshold + _LEAST_GAIN * subsample.unit:
            untried, failures, patience = None, 0, 1 + effort
        elif (failures := failures + 1) >= patience:
            break
    return found
