"""The encoded columns, which the folds share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distspace.fitting.repeats import DistinctRows
from distspace.support.arrays import Array, blocks, require_array, require_indices
from distspace.support.names import listed
from distspace.support.stored import stored
from distspace.tables.encoding.crosses import Cross
from distspace.tables.encoding.line import Line
from distspace.tables.encoding.scales import Scales
from distspace.tables.encoding.unknowns import StandIns
from distspace.tables.schema.columns import Column, Schema, warn

MOST_FLAGS = 24  # levels of one category that get a column of their own
FEW_LEVELS = 6  # up to here the trees see those columns too
QUANTILES = 64
SENTINEL = -2  # the code of the flags that stand, in order, for the scales' sentinels
# A date is read as itself (period 0), and by its place in the day, the week and the year.
YEAR = 365.2425
DATE_PERIODS = (0.0, 1.0, 7.0, YEAR)


@stored("table/encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """Each signal's rank, each signal's value, flags, category codes, and derived features.

    A signal is a numeric column, or a date modulo a period. A flag is 1 where a category has one
    code, or (code −1) where a number or date is missing. The derived features are those of the
    texts, the `crosses` and any `line`; each is given squeezed into (0, 1), and then as it is.

    Attributes
    ----------
    marginals : ndarray of shape (values, quantiles)
        Of the values as read, each column sorted alone; the features of some texts.
    monotone : tuple of (int, int)
        Each constrained column, with 1 for a rising effect or −1 for a falling one.
    time : int or None
        The column that a trend follows. Smooth models would extrapolate it, so do not read it.
    """

    schema: Schema
    signal_sources: Array
    signal_periods: Array
    scales: Scales
    flag_sources: Array
    flag_codes: Array
    marginals: Array
    crosses: tuple[Cross, ...] = ()
    line: Line | None = None
    monotone: tuple[tuple[int, int], ...] = ()
    time: int | None = None

    def __post_init__(self) -> None:
        require_array("signal_sources", self.signal_sources, np.int64, self.scales.medians.shape)
        require_array("signal_periods", self.signal_periods, np.float64, self.signal_sources.shape)
        require_array("flag_sources", self.flag_sources, np.int64, (None,))
        require_array("flag_codes", self.flag_codes, np.int64, self.flag_sources.shape)
        if np.count_nonzero(self.flag_codes == SENTINEL) != len(self.scales.sentinels):
            raise ValueError("an encoder needs a flag for each sentinel")
        if np.ndim(self.marginals) != 2 or len(self.marginals) != len(self.schema.sources):
            raise ValueError("an encoder needs quantiles of each column")
        require_indices("signal_sources", self.signal_sources, len(self.columns))
        require_indices("flag_sources", self.flag_sources, len(self.columns))
        for own in self.learned:
            require_indices("a derived feature's columns", own.columns, len(self.columns))

    @property
    def learned(self) -> tuple[Cross | Line, ...]:
        return self.crosses if self.line is None else (*self.crosses, self.line)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns

    @classmethod
    def fit(cls, schema: Schema, values: Array, monotone: Mapping[int, int]) -> "Encoder":
        signals: list[tuple[int, float]] = []
        flags: list[tuple[int, int]] = []
        for source, (column, cells) in enumerate(zip(schema.columns, values, strict=True)):
            if column.has_levels:
                counts = np.bincount(cells.astype(int), minlength=column.other_code + 1)
                common = np.argsort(-counts, kind="stable")[:MOST_FLAGS]
                common = common[counts[common] >= max(2, len(cells) // 500)]
                if np.count_nonzero(counts) <= 2:
                    common = common[: np.count_nonzero(counts) - 1]
                flags += [(source, code) for code in common]
                continue
            missing = np.isnan(cells)
            if missing.all():
                continue
            if missing.any():
                flags.append((source, -1))
            seasonal = column.kind == "date" and source not in monotone
            for period in DATE_PERIODS if seasonal else (0.0,):
                known = _phase(cells[~missing], period) if period else cells[~missing]
                if known.min() < known.max():
                    signals.append((source, period))
        sources, periods = np.array(signals, np.float64).reshape(-1, 2).T.copy()
        sources = sources.astype(np.int64)
        ordered = [place for place, (source, _) in enumerate(signals) if source in monotone]
        scales = Scales.fit([_phase(values[s], p) if p else values[s] for s, p in signals], ordered)
        flags += [(signals[signal][0], SENTINEL) for signal in scales.sentinel_signals]
        flagged, codes = np.array(flags, np.int64).reshape(-1, 2).T.copy()
        places = ((np.arange(QUANTILES) + 0.5) / QUANTILES * values.shape[1]).astype(int)
        marginals = np.array([np.sort(cells)[places] for cells in values])
        signs = tuple(monotone.items())
        return cls(schema, sources, periods, scales, flagged, codes, marginals, monotone=signs)

    @cached_property
    def code_sources(self) -> Array:
        return np.flatnonzero([column.has_levels for column in self.columns])

    @cached_property
    def blocks(self) -> list[Array]:
        """The encoded columns of ranks, of values, of flags, of codes and of derived features."""
        derived = len(self.marginals) - len(self.columns) + sum(len(c.table) for c in self.crosses)
        derived += 0 if self.line is None else len(self.line.slopes)
        sizes = [len(self.signal_sources)] * 2 + [len(self.flag_sources), len(self.code_sources)]
        return np.split(np.arange(sum(sizes) + 2 * derived, dtype=np.int32), np.cumsum(sizes))

    @cached_property
    def width(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def never_missing(self) -> tuple[StandIns, ...]:
        """What a gap may hide, in each number or date that had none in training."""
        complete = np.setdiff1d(self.signal_sources, self.flag_sources[self.flag_codes == -1])
        octiles, shares = self.marginals[:, QUANTILES // 16 :: QUANTILES // 8], np.full(8, 1 / 8)
        return tuple(StandIns(own, (), octiles[own], shares) for own in complete.tolist())

    @cached_property
    def crossed(self) -> Array:
        """The encoded columns of the crosses."""
        texts, count = (
            len(self.marginals) - len(self.columns),
            sum(len(c.table) for c in self.crosses),
        )
        return self.blocks[-1][2 * texts : 2 * (texts + count)]

    def direct_columns(self, smooth: bool) -> Array:
        """The encoded columns that a family reads as they are."""
        ranks, values, flags, _, derived = self.blocks
        if smooth:
            trended = (self.signal_sources == self.time) & (self.signal_periods == 0)
            return np.concatenate([values[~trended], flags, derived[1::2]])
        few = [len(self.columns[source].levels) <= FEW_LEVELS for source in self.flag_sources]
        return np.concatenate([ranks, flags[np.array(few, bool)], derived[::2]])

    def signs(self, columns: Array) -> Array:
        """The monotone direction of each of these encoded columns, or 0."""
        signs = np.zeros(len(columns), np.int8)
        for source, sign in self.monotone:
            own = np.tile(self.signal_sources == source, 2)
            signs[np.isin(columns, np.flatnonzero(own))] = sign
        return signs

    def encode(self, values: Array) -> Array:
        """Feature-major float32, from what `read_table` gives."""
        encoded = np.empty((self.width, values.shape[1]), np.float32)
        signals, flags = len(self.signal_sources), len(self.flag_sources)
        plain = self.width - len(self.blocks[-1])
        for rows in blocks(values.shape[1], len(values)):
            part = values[:, rows]
            scaled = np.empty((2, signals, part.shape[1]), np.float32)
            raw = _signals(part, self.signal_sources, self.signal_periods)
            sentinels = self.scales.apply(raw, *scaled)
            encoded[: 2 * signals, rows] = scaled.reshape(2 * signals, part.shape[1])
            cells, codes = part[self.flag_sources], self.flag_codes[:, None]
            flagged = np.where(codes < 0, np.isnan(cells), cells == codes)
            flagged[self.flag_codes == SENTINEL] = sentinels
            encoded[2 * signals : 2 * signals + flags, rows] = flagged
            encoded[2 * signals + flags : plain, rows] = part[self.code_sources]
            if plain < self.width:
                crossed = (own.features(part) for own in self.learned)
                encoded[plain:, rows] = in_pairs(np.vstack([part[len(self.columns) :], *crossed]))
        return encoded


def in_pairs(derived: Array) -> Array:
    """Features of about unit size, each as trees read it and then as smooth models do."""
    pairs = np.empty((2 * len(derived), derived.shape[1]), np.float32)
    pairs[::2], pairs[1::2] = 0.5 + 0.5 * derived / np.sqrt(derived * derived + 2), derived
    return pairs


def _phase(days: Array, period: float | Array) -> Array:
    # Day 0 was a Thursday; the week starts on Monday, so that the weekend is one interval.
    return np.asarray(((days + 3 * (period == 7)) % period).round(6))


def _signals(values: Array, sources: Array, periods: Array) -> Array:
    signals = np.ascontiguousarray(values[sources])
    if periods.any():
        signals[periods > 0] = _phase(signals[periods > 0], periods[periods > 0, None])
    return signals


def report_useless(columns: tuple[Column, ...], values: Array, texts: Collection[int]) -> None:
    """Name the columns from which nothing can be learned. The words of `texts` are read."""
    constant, unique = [], []
    for place, (column, cells) in enumerate(zip(columns, values, strict=True)):
        if place in texts:
            continue
        if column.has_levels and (rare := (cells == column.other_code).sum()):
            known = (cells < column.missing_code).sum()
            unique += [column.name] if rare > 20 * known else []
        elif column.kind != "unused" and cells.min() == cells.max():
            constant.append(column.name)
    if constant:
        warn(f"learned nothing from {listed(constant)}: every row has the same value")
    if unique:
        warn(f"learned nothing from the values of {listed(unique)}: hardly any occurs twice")


def common_levels(
    columns: tuple[Column, ...], values: Array, y: Array, weights: Array, repeats: str
) -> tuple[Column, ...]:
    """Keep the levels seen in two observations or more, recoding `values`.

    This comes before folding, so that an identifier cannot disguise a copy of a row.
    """
    if not any(column.levels for column in columns):
        return columns
    columns = _keep_levels(columns, values, 1, weights > 0)
    rows = DistinctRows.merge(values, y, weights, repeats)
    return _keep_levels(columns, values, 2, np.bincount(rows.indices, rows.counts, len(y)))


def _keep_levels(
    columns: tuple[Column, ...], values: Array, least: int, counts: Array
) -> tuple[Column, ...]:
    """Keep the levels seen `least` times or more, recoding `values`; the rest become "other"."""
    kept = list(columns)
    for index, column in enumerate(columns):
        if column.has_levels:
            codes = values[index].astype(np.intp)
            seen = np.bincount(codes, counts, column.other_code)[: column.missing_code]
            common = np.flatnonzero(seen >= least)
            kept[index] = replace(column, levels=tuple(column.levels[code] for code in common))
            recoded = np.full(column.other_code + 1, kept[index].other_code)
            recoded[[*common, column.missing_code]] = np.arange(len(common) + 1)
            values[index] = recoded[codes]
    return tuple(kept)
