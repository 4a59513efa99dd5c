"""The top of the report, which is written for a reader who is not a statistician."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.model.plain_text import format_count, format_rows
from daskmix.plot.canvas import PALE, colours_for, shorten
from daskmix.plot.plot_data import PlotData
from daskmix.reporting.group_picture import Key, picture_of_groups
from daskmix.reporting.grouped_rows import GroupedRows
from daskmix.reporting.sections import Picture
from daskmix.reporting.slopes import Effect, strongest_effect
from daskmix.reporting.traits import Contrast, Trait, choose_traits
from daskmix.reporting.wording import Words, format_share, format_total, sentence

_MOST_GROUPS, _MOST_NAMED_TAGS, _LONGEST_TAG = 100, 8, 20
_MOST_ON_SCREEN = 32
_TABLE_HEIGHT = 560  # pixels of a 1366 x 768 screen that are left for the groups


class Layout(NamedTuple):
    """One of the styles in ``page.html``, with its measures in pixels on that screen."""

    classes: str
    clauses: int
    width: int
    font: int
    least_height: int
    padding: int

    def height(self, lines: Sequence["GroupLine"]) -> float:
        """Roughly, the height of the table, in a wide typeface."""
        letter, names = 0.56 * self.font, min(max(len(each.name) for each in lines), 22)
        room = (self.width - 7 * self.font * len(lines[0].shares)) / letter - 1.15 * names - 6
        counts = (math.ceil(len("".join(each.sentence)) / max(room, 25)) for each in lines)
        return sum(max(1.3 * self.font * n, self.least_height) + self.padding for n in counts)


_LAYOUTS = (
    Layout("", 3, 755, 15, 48, 20),
    Layout("", 2, 755, 15, 48, 20),
    Layout("compact", 2, 755, 13, 26, 9),
    Layout("compact dense", 2, 860, 12, 0, 2),
    Layout("compact dense", 1, 860, 12, 0, 2),
)


class Share(NamedTuple):
    text: str
    amount: str = ""
    fraction: float = 0.0


class GroupLine(NamedTuple):
    name: str
    colour: str
    shares: list[Share]
    sentence: Words


@dataclass(frozen=True)
class FirstScreen:
    """What the template shows above the model. A row counts in its most probable group."""

    data: PlotData
    totals: Sequence[str]

    @property
    def heading(self) -> str:
        groups = format_count(self.data.grouping.n_groups, "group")
        return f"{groups} in {format_rows(self.data.weight)} rows"

    @property
    def lead(self) -> str:
        assert self.data.scores is not None
        if len(self.data.names) == 1:
            return "The model does not divide the rows."
        clear = format_share(self.data.scores.certain / self.data.weight)
        return f"Each row is counted in its most likely group, which is clear for {clear} of them."

    @property
    def columns(self) -> list[str]:
        """The heading of each of a group's shares."""
        return [
            f"{'Share of' if _has_shares(sums) else 'Total'} {shorten(name, 24)}"
            for name, sums in zip(["rows", *self.totals], self._rows.sums, strict=True)
        ]

    @cached_property
    def layout(self) -> Layout:
        """The most spacious style in which the groups fit on the screen."""
        fitting = (each for each in _LAYOUTS if each.height(self._lines(each)) <= _TABLE_HEIGHT)
        # With more groups, the reader must scroll in any case.
        return next(fitting, _LAYOUTS[-1 if len(self._traits) <= _MOST_ON_SCREEN else -2])

    @property
    def lines(self) -> list[GroupLine]:
        return self._lines(self.layout)

    @cached_property
    def picture(self) -> Picture:
        traits = [own[at] for at in range(3) for own in self._traits.values() if at < len(own)]
        named = Counter(each.feature for each in traits)
        if effect := self._effect:
            named.update(dict.fromkeys([effect.response, *effect.predictors], len(traits)))
        features = sorted((each.feature for each in self._contrasts), key=lambda f: -named[f])
        levels = dict.fromkeys((e.feature, e.level) for e in traits if e.level is not None)
        keys = [Key(each, self._tag(each), self._colours[each]) for each in self._traits]
        size = (4.6, 5.4) if "dense" in self.layout.classes else (5.6, 5.4)
        return picture_of_groups(self._rows, keys, features, [*levels], size, self.data.seed)

    @property
    def remarks(self) -> list[str]:
        rows, remarks = self._rows, []
        if rows.skipped[0]:
            pairs = zip(self.totals, rows.skipped[1:], strict=True)
            held = "".join(f", {format_total(v)} of {shorten(name, 24)}" for name, v in pairs if v)
            remarks.append(
                f"Left out for missing values: {format_rows(rows.skipped[0])} rows{held}."
            )
        remarks.append(
            "Brackets compare a group's typical (median) value or share with that of all other "
            "rows. A range holds 8 rows in 10."
        )
        if len(rows.groups) < self.data.rows:
            remarks.append("The sentences come from a sample, and the other figures from all rows.")
        return remarks

    @cached_property
    def _rows(self) -> GroupedRows:
        return GroupedRows.of(self.data)

    @cached_property
    def _contrasts(self) -> list[Contrast]:
        contrasts = (Contrast(self._rows, each) for each in self._rows.features)
        return sorted(contrasts, key=lambda each: -each.strengths.sum())

    @cached_property
    def _effect(self) -> Effect | None:
        return strongest_effect(self.data)

    @cached_property
    def _traits(self) -> dict[int, list[Trait]]:
        """The traits of each group that is shown: the largest first, and any noise last."""
        rows, count = self._rows, self.data.grouping.n_groups
        by_size = np.argsort(-rows.sizes[:count], kind="stable").tolist()
        shown = [*by_size[:_MOST_GROUPS], *range(count, len(rows.sizes))]
        return {group: choose_traits(rows, self._contrasts, group, 3) for group in shown}

    @cached_property
    def _colours(self) -> list[str]:
        from matplotlib.colors import to_hex

        return [to_hex(each) for each in colours_for(len(self.data.names), self.data.fitted.noisy)]

    @cached_property
    def _numbered(self) -> bool:
        """Whether the names are too many or too long for the picture, which then shows numbers."""
        longest = max(len(str(label)) for label in self.data.grouping.labels)
        return len(self._traits) > _MOST_NAMED_TAGS or longest > _LONGEST_TAG

    def _tag(self, group: int) -> str:
        label = self.data.grouping.labels[group]
        if not self._numbered or group == self.data.grouping.n_groups:
            return self._name(group)
        return str(group if isinstance(label, str) else label)

    def _name(self, group: int) -> str:
        label = self.data.grouping.labels[group]
        if group == self.data.grouping.n_groups:
            return "Noise"
        if not isinstance(label, str):
            return f"Group {label}"
        return shorten(f"{group}. {label}" if self._numbered else label, 80)

    def _lines(self, layout: Layout) -> list[GroupLine]:
        sums = self._rows.sums
        lines = [
            GroupLine(
                self._name(g), self._colours[g], _shares(sums, [g]), self._sentence(g, layout)
            )
            for g in self._traits
        ]
        if others := [group for group in range(sums.shape[1]) if group not in self._traits]:
            words = ("These are the smallest groups, which are not drawn.",)
            lines.append(GroupLine(f"{len(others):,} more", PALE, _shares(sums, others), words))
        return lines

    def _sentence(self, group: int, layout: Layout) -> Words:
        clauses, brief = [each.words for each in self._traits[group]], "dense" in layout.classes
        if not self._rows.sizes[group]:
            return ("None of these rows is most likely in this group.",)
        if group == self.data.grouping.n_groups:
            clauses = clauses[: layout.clauses - 1]
            return sentence(clauses, "Rows that fit no group" + (": " if clauses else ""), brief)
        if self._effect:
            clauses = [self._effect.words(group), *clauses[: min(layout.clauses - 1, 1)]]
            return sentence(clauses, "", brief, "; ")
        if np.count_nonzero(self._rows.sizes) == 1:
            return sentence(
                [each.typical() for each in self._contrasts[:2]], "It has all the rows: "
            )
        if not clauses:
            return ("No single column clearly sets it apart.",)
        return sentence(clauses[: layout.clauses], "", brief)


def _has_shares(sums: Floats) -> bool:
    """Shares mean nothing where gains and losses mostly cancel."""
    return bool(abs(sums.sum()) > np.abs(sums).sum() / 2)


def _shares(sums: Floats, groups: Sequence[int]) -> list[Share]:
    shares = []
    for at, line in enumerate(sums):
        own = line[groups].sum()
        amount = format_total(own) if at else format_rows(own)
        if _has_shares(line):
            fraction = own / line.sum()
            shares.append(Share(format_share(fraction), amount, np.clip(fraction, 0, 1)))
        else:
            shares.append(Share(amount))
    return shares
