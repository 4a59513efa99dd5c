"""The derivatives of any family's log density, by finite differences.

The coordinates are the entries of the term's ``state`` that change its parameters or its density.
So a family needs no code for standard errors, as long as it saves each free parameter once.

Second differences at two step sizes show whether the density is smooth. At a corner, such as the
peak of Laplace's density, they disagree. The scores still exist there, and give the information.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple, cast

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.derivatives import (
    AT_A_JUMP,
    AT_THE_EDGE,
    ON_A_FLOOR,
    Chart,
    Derivatives,
    Piece,
    Range,
    Reported,
)
from daskmix.core.protocols import Components, Family
from daskmix.core.tile import Tile

_STEP = 1e-3  # the change in a typical row's log density: about six digits of the Hessian are right
_NUDGE = 1e-7
_ROWS = 256
_ROUNDS = 40
_TESTED_ROWS = 16_384  # about one row in a thousand lies within a step of a corner
_CORNER = 0.01  # the mean disagreement of two second derivatives, whose own size is about 1
_JUMP = 100 * _STEP  # a corner changes no second difference by more than a few steps


def derivatives_of(term: Components, component: int, counts: Floats, family: Family) -> Piece:
    """The term's own derivatives for one component, or else finite differences."""
    return term.derivatives(component, counts, family) or Differences(term, component, family)


def to_hessian(curvatures: Floats) -> Floats:
    """Turn (m, m, ...) curvatures into second derivatives, in place.

    Entry (a, a) is the curvature along axis a, and entry (a, b) that along the sum of two axes.
    """
    for a, b in combinations(range(len(curvatures)), 2):
        mixed = (curvatures[a, b] - curvatures[a, a] - curvatures[b, b]) / 2
        curvatures[a, b] = curvatures[b, a] = mixed
    return curvatures


class _Coordinate(NamedTuple):
    key: str
    entries: list[int]
    """Flat places in the state's array. The mirror images in a symmetric matrix move together."""
    range: Range
    shared: bool


class Differences(Piece):
    """With m coordinates, each tile's density is evaluated m (m + 1) + 1 times."""

    def __init__(self, term: Components, component: int, family: Family) -> None:
        self._family, self._term = family, term.take(np.array([component]))
        self._state, self._values = self._term.state(), _flat_parameters(self._term)
        pair = term.take(np.array([component, component]))
        tile = self._random_rows(_ROWS)
        with np.errstate(all="ignore"):
            self._coordinates = [
                each for each in self._candidates(pair) if self._matters(each, tile)
            ]
            self.size = len(self._coordinates)
            self._check_counts(pair)
            self._steps = np.array([self._step(each, tile) for each in self._coordinates])
            self._blocked = (self._steps == 0) | self._term.degenerate[0]
            corners, self._jumps = self._roughness()
        self._blocked |= self._jumps
        self.smooth = not (corners & ~self._blocked).any()

    def _random_rows(self, count: int) -> Tile:
        rows = self._term.draw(0, count, np.random.default_rng(0))
        return Tile(np.ascontiguousarray(rows.T, np.float64))

    def _candidates(self, pair: Components) -> Iterator[_Coordinate]:
        """The state's floats. An array that does not grow with a second component is shared."""
        ranges, doubled = self._term.parameter_ranges(), pair.state()
        matrices = {key for key, own in self._term.comparable_parameters().items() if own.symmetric}
        for key, values in self._state.items():
            if np.asarray(values).dtype.kind == "f":
                places = np.arange(np.size(values)).reshape(np.shape(values))
                mirrored = places.mT if key in matrices and places.ndim > 1 else places
                shared = np.shape(doubled[key]) == places.shape
                for place, image in np.column_stack([places.ravel(), mirrored.ravel()]).tolist():
                    if place <= image:
                        yield _Coordinate(key, [place, image], ranges.get(key, Range.REAL), shared)

    def _move(self, *moves: tuple[_Coordinate, float]) -> Components:
        state = dict(self._state)
        for (key, entries, own, _), step in moves:
            state[key] = values = np.array(state[key])
            values.flat[entries] = own.move(values.flat[entries], np.array(step))
        return cast(Components, self._family.restore(state))

    def _nudge(self, coordinate: _Coordinate) -> float:
        value = np.ravel(self._state[coordinate.key])[coordinate.entries[0]]
        return _NUDGE * float(abs(value) or 1 if coordinate.range is Range.REAL else 1)

    def _matters(self, coordinate: _Coordinate, tile: Tile) -> bool:
        """A value near zero or on the edge of its range needs a plain step of its own to tell."""
        plain = coordinate._replace(range=Range.REAL)
        moved = self._move((plain, max(self._nudge(plain), _NUDGE)))
        if not all(map(np.array_equal, _flat_parameters(moved), self._values)):
            return True
        densities = log_densities_of(moved, tile), log_densities_of(self._term, tile)
        return not np.allclose(*densities, rtol=1e-12, atol=1e-11)

    def _check_counts(self, pair: Components) -> None:
        own = sum(not each.shared for each in self._coordinates)
        if (self._term.n_parameters, pair.n_parameters) != (self.size, self.size + own):
            raise ValueError(
                f"standard errors cannot difference {type(self._family).__name__}: a component "
                f"has {self._term.n_parameters} free parameters, but saves {self.size} numbers for "
                "them; let state() hold each free parameter once, or write derivatives()"
            )

    def _step(self, coordinate: _Coordinate, tile: Tile) -> float:
        """A step that changes the rows' log densities by about ``_STEP``, or 0 on a boundary."""
        step, middle = self._nudge(coordinate), log_densities_of(self._term, tile)
        longest = np.inf if coordinate.range is Range.REAL else _STEP
        for _ in range(_ROUNDS):
            ends = [log_densities_of(self._move((coordinate, s)), tile) for s in (step, -step)]
            change = float(np.sqrt(np.mean((np.array(ends) - middle) ** 2)))
            if _STEP / 2 < change < 2 * _STEP or (step == longest and 1e-12 < change < _STEP):
                return step
            factor = min(_STEP / max(change, 1e-300), 1e3) if np.isfinite(change) else 0.1
            step = min(step * factor, longest)
        return 0.0

    def _roughness(self) -> tuple[Flags, Flags]:
        """(m,) whether the log density has a corner along each coordinate, and whether a jump.

        Random rows decide this, so that every tile is treated alike.
        """
        tile, (corners, jumps) = self._random_rows(_TESTED_ROWS), np.zeros((2, self.size), bool)
        middle = log_densities_of(self._term, tile)
        for at in np.flatnonzero(~self._blocked):
            ahead, behind, near_ahead, near_behind = (
                log_densities_of(self._move((self._coordinates[at], step)), tile) - middle
                for step in self._steps[at] * np.array([1, -1, 0.5, -0.5])
            )
            errors = abs(ahead + behind - 4 * (near_ahead + near_behind))[np.isfinite(middle)]
            corners[at], jumps[at] = errors.mean() > _CORNER * _STEP**2, not errors.max() < _JUMP
        return corners, jumps

    @cached_property
    def _neighbours(self) -> dict[tuple[int, int], list[Components]]:
        """The terms one step ahead and one behind, along each coordinate and each two at once."""
        moves = list(zip(self._coordinates, self._steps, strict=True))
        return {
            (a, b): [
                self._move(*((moves[at][0], sign * moves[at][1]) for at in {a, b}))
                for sign in (1, -1)
            ]
            for a, b in combinations_with_replacement(np.flatnonzero(~self._blocked).tolist(), 2)
        }

    def _difference(
        self, function: Callable[[Components], Floats], weights: Floats
    ) -> tuple[Floats, Floats]:
        """The (m, rows) gradients of a function of the term, and minus its weighted Hessian."""
        middle = function(self._term)
        slopes, bends = np.zeros((self.size, len(middle))), np.zeros((self.size, self.size))
        for (a, b), terms in self._neighbours.items():
            ahead, behind = (function(each) - middle for each in terms)
            bends[a, b] = bends[b, a] = (ahead + behind) @ weights / _STEP**2
            if a == b:
                slopes[a] = (ahead - behind) / (2 * _STEP)
        return slopes, -to_hessian(bends) * np.outer(~self._blocked, ~self._blocked)

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        return self.derivatives_at(Tile(np.ascontiguousarray(x), gaps=has_nan), weights, wanted)

    def derivatives_at(self, tile: Tile, weights: Floats, wanted: int) -> Derivatives:
        scores, information = self._difference(lambda term: log_densities_of(term, tile), weights)
        if not self.smooth:
            information = scores * weights @ scores.T
        return Derivatives(scores @ weights, information, scores[:, :wanted].T)

    def prior(self, count: float) -> tuple[Floats, Floats]:
        counts = np.array([count])
        slopes, information = self._difference(
            lambda term: np.array([-term.penalty(counts)]), np.ones(1)
        )
        return slopes[:, 0], information

    @cached_property
    def _jacobians(self) -> list[Floats]:
        """(entries, m) for each parameter. A blocked coordinate only shows which it would move."""
        columns = []
        for each, step in zip(self._coordinates, self._steps, strict=True):
            if not step:
                each, step = each._replace(range=Range.REAL), _NUDGE
            with np.errstate(all="ignore"):
                ends = [_flat_parameters(self._move((each, s))) for s in (step, -step)]
            columns.append([(a - b) / (2 * _STEP) for a, b in zip(*ends, strict=True)])
        return [np.nan_to_num(np.column_stack(own), nan=1) for own in zip(*columns, strict=True)]

    def chart(self) -> Chart:
        owners = np.array([jacobian.any(axis=0) for jacobian in self._jacobians]).argmax(axis=0)
        shared = np.array([each.shared for each in self._coordinates])
        return Chart(np.eye(self.size), owners, shared, self._blocked)

    def reported(self) -> list[Reported]:
        ranges = self._term.parameter_ranges()
        boundary, found = ON_A_FLOOR if self._term.degenerate[0] else AT_THE_EDGE, []
        for name, own in zip(self._term.parameters(), self._jacobians, strict=True):
            bounded = own[:, self._blocked].any(axis=1)
            reason = AT_A_JUMP if own[:, self._jumps].any() else boundary
            found.append(Reported(own, ranges.get(name, Range.REAL), bounded, reason))
        return found


def _flat_parameters(term: Components) -> list[Floats]:
    return [values.ravel() for _, values in term.parameters().values()]


def log_densities_of(term: Components, tile: Tile) -> Floats:
    """(rows,) log densities under a term of one component."""
    total = np.zeros(len(tile))
    for part in term.log_density(tile)[:3]:
        if part is not None:
            total += np.ravel(part)
    return total
