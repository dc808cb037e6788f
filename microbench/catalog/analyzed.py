"""One stored result, read by its probe: findings with their proofs, and the samples that may be shown."""

from __future__ import annotations

import fnmatch
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from microbench.catalog import findings_cache, staleness
from microbench.catalog.discovery import ProbeFile
from microbench.core import conditions
from microbench.core.ceilings import ALLOWANCE
from microbench.core.contention import tenancy
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import PROOF_NAMES, Ceiling, Finding, Proof
from microbench.core.probe import Point
from microbench.core.result import Listing, PointRecord, Record, Result
from microbench.core.units import RATE_ENDINGS, format_number, unit_of
from microbench.stats.estimates import allowed_values, one_row_per_sample, select
from microbench.store.format import StoredResult
from microbench.toolchain.cache import digest

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")


class SupportingSamples(NamedTuple):
    """The samples behind a finding, and the conditions that they were taken under."""

    rows: DataFrame
    clock_mhz: float | None
    flags: list[str]


class State(NamedTuple):
    """What the notes on a result need from its points and samples."""

    staleness: staleness.Staleness
    compilers: str
    skipped: str  # how many points were skipped and why, if any were
    slow_host: bool


_STATE = findings_cache.Encoding[State](findings_cache.JSON.encode, lambda content: State(*json.loads(content)))


class AnalyzedResult:
    def __init__(
        self,
        entry: ProbeFile,
        result: Result | StoredResult,
        others: Mapping[str, AnalyzedResult] | None = None,
        *,
        other_card: str = "",
    ) -> None:
        """`others` are readings by probe, whose findings this one may use if they are of the same card.

        `other_card` names the card, if this fills a gap in another's results.

        Only a stored result's analysis is cached, since only its checksum vouches for its samples.
        """
        self.probe_file, self.other_card = entry, other_card
        self.record: Record = result.record if isinstance(result, StoredResult) else result
        self._checksum = result.checksum if isinstance(result, StoredResult) else None
        self._load = result.loader() if isinstance(result, StoredResult) else lambda: result
        self._others = {} if others is None else others
        self._known_behind: dict[tuple[tuple[int, ...], str], SupportingSamples] = {}

    @functools.cached_property
    def result(self) -> Result:
        return self._load()

    @functools.cached_property
    def _rows(self) -> DataFrame:
        measured = [index for index, point in enumerate(self.result.points) if point.status == "ok"]
        rows = self.result.samples
        return rows[rows["point"].isin(measured) & ~rows["warmup"]].assign(gpu=self.result.run.gpu)

    @property
    def same_version(self) -> bool:
        return self.record.probe_version == self.probe_file.probe.version

    @functools.cached_property
    def key(self) -> str | None:
        """Covers the samples, the code that analyses them, and the same of each result whose findings this uses."""
        if not self.can_be_cached:
            return None
        code = self.probe_file.analysis_code.key
        used = [reading.key for reading in self._on_this_card(self.uses).values()]
        return None if None in used else digest([code, self.probe_file.id, self._checksum, self.stale, used])

    @functools.cached_property
    def uses(self) -> list[str]:
        """The probes that this one builds on. They are cached too, so that knowing them needs no import."""
        code = self.probe_file.analysis_code.key
        inputs = code and [code, self.probe_file.id]
        probes: list[str] = self._cached(inputs, "uses", lambda: list(self.probe_file.probe.uses), findings_cache.JSON)
        return probes

    def _on_this_card(self, probes: Iterable[str]) -> dict[str, AnalyzedResult]:
        """No finding is derived from two cards."""
        found = {probe: self._others[probe] for probe in probes if probe in self._others}
        card = self.record.device.card_id
        return {probe: reading for probe, reading in found.items() if reading.record.device.card_id == card}

    def cached(self, name: str, work: Callable[[], T], encoding: findings_cache.Encoding[T]) -> T:
        """For anything that follows from this reading alone."""
        return self._cached(self.key, name, work, encoding)

    def _cached(self, inputs: object, name: str, work: Callable[[], T], encoding: findings_cache.Encoding[T]) -> T:
        key = digest([name, inputs]) if inputs else None
        return findings_cache.remember(key, work, encoding, self.probe_file.analysis_code.unchanged)

    @property
    def can_be_cached(self) -> bool:
        return bool(self._checksum and self.probe_file.analysis_code.key)

    @property
    def is_analysed(self) -> bool:
        """Whether the cache holds its findings. Finding out analyses nothing."""
        if self._state_inputs and not findings_cache.holds(digest(["state", self._state_inputs])):
            return False
        return self.key is not None and findings_cache.holds(digest(["findings", self.key]))

    @property
    def stale(self) -> bool:
        """Whether the machine code or the probe's version has changed since this was recorded."""
        return self.state.staleness != "current"

    @functools.cached_property
    def state(self) -> State:
        return self._cached(self._state_inputs, "state", self._state, _STATE)

    @property
    def _state_inputs(self) -> list[object] | None:
        """A user's kernel may lie anywhere, so only the built-in probes' sources are known to be in the code's key."""
        if not (self.can_be_cached and self.probe_file.built_in):
            return None
        return [
            self.probe_file.analysis_code.key,
            self.probe_file.id,
            self._checksum,
            staleness.note_state(self.probe_file.folder),
        ]

    def _state(self) -> State:
        points = self.result.points
        skipped = [point for point in points if point.status == "skipped"]
        return State(
            staleness.staleness(self.probe_file, self.result, staleness.note_on(self.probe_file.folder)),
            " and ".join(sorted({listing.compiler for point in points for listing in point.listings})),
            f"{len(skipped)} of {len(points)} points: {skipped[0].reason}" if skipped else "",
            bool(conditions.slow_host_samples(self.result.samples)),
        )

    @functools.cached_property
    def samples(self) -> DataFrame:
        """Samples after warm-up, of the points that failed no proof, with a `<metric>_ceiling` column where known."""
        if not self.same_version:
            return self._rows.iloc[:0]
        possible = [index for index, proof in self._physics_by_point.items() if proof.outcome != "failed"]
        rows = self._derived[self._derived["point"].isin(possible)].copy()
        for metric, limits in self._ceilings_by_point.items():
            values = {index: limit.value for index, limit in limits.items()}
            rows[f"{metric}_ceiling"] = rows["point"].map(values).astype(float)
        return rows

    @functools.cached_property
    def _used(self) -> dict[str, Finding]:
        """Those of the findings that the probe names which have a value."""
        uses = self.probe_file.probe.uses
        return {
            finding.name: finding
            for probe, reading in self._on_this_card(uses).items()
            for finding in reading.findings
            if finding.status == "ok" and any(fnmatch.fnmatch(finding.name, pattern) for pattern in uses[probe])
        }

    @functools.cached_property
    def _derived(self) -> DataFrame:
        return (
            self.cached("derived", self._derive, findings_cache.FRAME)
            if self.probe_file.probe.derive
            else self._derive()
        )

    def _derive(self) -> DataFrame:
        if not self.same_version:
            return self._rows.iloc[:0]
        rows = self._described()
        if rows.empty or self.probe_file.probe.derive is None:
            return rows
        used = self._used
        try:
            return self.probe_file.probe.derive(rows, self.result.device, used)
        except Exception as error:
            raise self.probe_file.fault("derive", error) from error

    def _described(self) -> DataFrame:
        """The samples, with what the probe reads from the machine code that ran."""
        from pandas import DataFrame

        describe, points = self.probe_file.probe.describe, self.result.points
        if describe is None or self._rows.empty:
            return self._rows
        try:
            columns = {i: describe(points[i].axes, points[i].listings) for i in self._rows["point"].unique()}
            return self._rows.join(DataFrame.from_dict(columns, orient="index"), on="point")
        except Exception as error:
            raise self.probe_file.fault("describe", error) from error

    @functools.cached_property
    def findings(self) -> list[Finding]:
        found = self.cached("findings", self._analysed, findings_cache.FINDINGS)
        if not self.other_card:
            return found
        flag = f"from {self.other_card}"
        return [replace(each, other_card=self.other_card, conditions=(*each.conditions, flag)) for each in found]

    def may_give(self, endings: tuple[str, ...]) -> bool:
        """Whether a finding's name could end so."""
        return self._possible_names is None or any(name.endswith(endings) for name in self._possible_names)

    @functools.cached_property
    def _possible_names(self) -> list[str] | None:
        """An analysis of no samples names them all, and is quick. None if the probe cannot make one."""
        try:
            return [claim.name for claim in self.probe_file.probe.analyze(self._rows.iloc[:0], self.result.device)]
        except Exception:
            return None

    def _analysed(self) -> list[Finding]:
        # Samples above a ceiling are analysed too: dropping them would promote the next, still suspect, figure.
        rows = self._derived
        try:
            claims = list(self.probe_file.probe.analyze(rows, self.result.device))
            strays = [claim.name for claim in claims if not claim.name.startswith(f"{self.probe_file.family}.")]
        except Exception as error:
            if rows.empty:  # the result's own status says why there is nothing to analyse
                return []
            raise self.probe_file.fault("analyze", error) from error
        if strays:
            raise MicrobenchError(
                f"{self.probe_file.id} names a finding {strays[0]}. Start it with {self.probe_file.family}."
            )
        # With no points at all, as after an early crash, every finding stays and carries the result's reason.
        return [self._proved(claim) for claim in claims if self.points_matching(claim.where) or not self.result.points]

    @functools.cached_property
    def table(self) -> DataFrame | None:
        """What the probe shows under its figure."""
        return self.cached(f"table {self.other_card}", self._tabulated, findings_cache.FRAME)

    def _tabulated(self) -> DataFrame | None:
        if self.probe_file.probe.tabulate is None or self.samples.empty:
            return None
        findings = {finding.name: finding for finding in self.findings}
        try:
            return self.probe_file.probe.tabulate(self.samples, findings)
        except Exception as error:
            raise self.probe_file.fault("tabulate", error) from error

    @property
    def kernels(self) -> list[tuple[Listing, Point]]:
        """Each distinct kernel that was checked, with the axis values that all of its points share."""
        users: dict[tuple[str, str], tuple[Listing, list[Point]]] = {}
        for point in self.result.points:
            for listing in point.listings:
                users.setdefault((listing.cubin_hash, listing.kernel), (listing, []))[1].append(point.axes)
        return [(listing, self.distinguishing(points)) for listing, points in users.values()]

    def distinguishing(self, points: Sequence[Point]) -> Point:
        """The axis values that these points share, and that not every point of the sweep has."""

        def shared(among: Sequence[Point], axis: str) -> bool:
            return len({point[axis] for point in among}) == 1

        swept = [point.axes for point in self.result.points]
        return Point(
            {axis: value for axis, value in points[0].items() if shared(points, axis) and not shared(swept, axis)}
        )

    @property
    def physics(self) -> Proof:
        """The weakest physics proof of any point."""
        return Proof.weakest([*self._physics_by_point.values(), Proof("not applicable", "nothing was measured")])

    def points_matching(self, where: Mapping[str, Any]) -> dict[int, PointRecord]:
        chosen = set(range(len(self.result.points)))
        for axis, wanted in where.items():
            chosen &= {index for value in allowed_values(wanted) for index in self._points_with.get((axis, value), ())}
        return {index: self.result.points[index] for index in sorted(chosen)}

    @functools.cached_property
    def _points_with(self) -> dict[tuple[str, Any], list[int]]:
        found: dict[tuple[str, Any], list[int]] = {}
        for index, point in enumerate(self.result.points):
            for axis_and_value in {**point.axes, "point": index}.items():
                found.setdefault(axis_and_value, []).append(index)
        return found

    def _proved(self, claim: Finding) -> Finding:
        untried = dict.fromkeys(PROOF_NAMES, Proof("not applicable", "there is no figure to prove"))
        stale = self.stale or any(used.stale for used in self._used.values())
        finding = replace(claim, probe=self.probe_file.id, stale=stale, proofs=untried)
        points = self.points_matching(claim.where)
        measured = {index: point for index, point in points.items() if point.status == "ok"}
        considered = points if claim.among is None else self.points_matching(claim.among)
        failed, skipped = ([p for p in considered.values() if p.status == status] for status in ("failed", "skipped"))
        if not self.same_version:
            versions = f"version {self.result.probe_version} of the probe, which is now {self.probe_file.probe.version}"
            return finding.withheld("inconclusive", f"recorded with {versions}; measure again")
        if not points:
            return finding.withheld(self.result.status, self.result.reason)
        # The best of a sweep that broke off, or a curve with a hole in it, would be a believable wrong figure.
        if failed or (skipped and (not measured or claim.status != "ok")):
            worst = (failed or skipped)[0]
            return replace(finding, proofs={**untried, **worst.proofs}).withheld(worst.status, worst.reason)

        behind = self._behind(measured, claim)
        proofs = {name: Proof.weakest(p.proofs[name] for p in measured.values()) for name in PROOF_NAMES[:2]}
        proofs["physics"], ceiling = self._physics(claim, behind.rows)
        flags = [*self.contention_notes, *behind.flags]
        if not all(point.settled for point in measured.values()):
            flags.append("warm-up reached its time limit before settling")
        if skipped:
            flags.append(f"{len(skipped)} of {len(considered)} points were skipped")
        if self.result.run.overrides:
            flags.append(f"from a sweep with other values of {', '.join(self.result.run.overrides)}")
        if self.result.run.profile != "full":
            flags.append(f"from the {self.result.run.profile} profile")
        sources = {used.probe for used in self._used.values()}
        if apart := sorted(probe for probe in sources if self._others[probe].record.run.id != self.result.run.id):
            flags.append(f"uses {', '.join(apart)} from another run")
        finding = replace(
            finding,
            proofs=proofs,
            ceiling=ceiling,
            clock_mhz=behind.clock_mhz,
            conditions=tuple(flags),
            contended=bool(self.contention_notes),
        )
        weakest = Proof.weakest(proofs.values())
        if weakest.outcome == "failed":
            return finding.withheld("failed", weakest.reason)
        return replace(finding, proofs=untried) if finding.value is None else finding

    @functools.cached_property
    def contention_notes(self) -> list[str]:
        """A look sees a load only now and then, so it taints the whole probe, and what is built on that."""
        if (own := tenancy(self.result)).state == "shared":
            return [own.reason]
        tainted = sorted({used.probe for used in self._used.values() if used.contended})
        return [f"{conditions.CONTENTION_NOTE} during {', '.join(tainted)}, which this uses"] if tainted else []

    def _behind(self, points: Iterable[int], claim: Finding) -> SupportingSamples:
        """Many findings rest on the same samples."""
        indices = tuple(points)
        if (key := (indices, repr((claim.only, claim.clock_mhz)))) not in self._known_behind:
            rows = select(self._derived, {"point": indices, **(claim.only if indices else {})})
            flags = conditions.flags(one_row_per_sample(rows), self.result.device.rated_clock_mhz, claim.clock_mhz)
            rows = rows.assign(clock_mhz=claim.clock_mhz) if claim.clock_mhz else rows
            clock_mhz = float(rows["clock_mhz"].median()) if rows["clock_mhz"].count() else None
            self._known_behind[key] = SupportingSamples(rows, clock_mhz, flags)
        return self._known_behind[key]

    def _physics(self, claim: Finding, rows: DataFrame) -> tuple[Proof, float | None]:
        for index in rows["point"].unique():
            if self._physics_by_point[index].outcome == "failed":
                return self._physics_by_point[index], None
        if claim.value is None:
            return Proof("not applicable", "there is no figure to prove"), None
        if claim.metric and claim.metric in self.probe_file.probe.ceilings:
            ceiling = self.probe_file.probe.ceilings[claim.metric](rows, self.result.device)
            return _under(ceiling, claim.metric, claim.value), ceiling.value
        quantity = unit_of(claim.name).quantity
        reason = "the probe states no ceiling" if quantity == "rate" else f"a {quantity} has no ceiling"
        return Proof("not applicable", reason), None

    @functools.cached_property
    def _ceilings_by_point(self) -> dict[str, dict[int, Ceiling]]:
        limits = self.probe_file.probe.ceilings
        groups = dict(iter(self._rows.groupby("point"))) if limits else {}
        return {
            metric: {index: limit(rows, self.result.device) for index, rows in groups.items()}
            for metric, limit in limits.items()
        }

    @functools.cached_property
    def _physics_by_point(self) -> dict[int, Proof]:
        if not self.same_version or self._rows.empty:
            return {}
        named = list(self.probe_file.probe.ceilings)
        limited = [metric for metric in named if metric in self._rows]
        # A part of a sweep may lack a metric. A rate or another of its unit, with no ceiling, points to a misspelling.
        for missing in (metric for metric in named if metric not in limited):
            if any(
                name.endswith((*RATE_ENDINGS, missing.rpartition("_")[2])) for name in self._rows if name not in named
            ):
                raise unknown(
                    f"metric in the ceilings of {self.probe_file.id}:", missing, self._rows.select_dtypes(float)
                )
        middles = self._rows.groupby("point")[limited].median().to_dict("index")
        return {
            index: Proof.weakest(
                [_under(self._ceilings_by_point[name][index], name, value) for name, value in middle.items()]
                or [Proof("not applicable", "the probe states no ceiling")]
            )
            for index, middle in middles.items()
        }


def _under(ceiling: Ceiling, metric: str, value: float) -> Proof:
    if ceiling.value is None:
        return Proof("not applicable", ceiling.basis)
    limit = f"the ceiling of {format_number(ceiling.value)} {unit_of(f'_{metric}').symbol} ({ceiling.basis})"
    if value > ceiling.value * (1 + ALLOWANCE):
        return Proof("failed", f"{100 * (value / ceiling.value - 1):.1f} % above {limit}")
    return Proof("passed", f"within {limit}")
