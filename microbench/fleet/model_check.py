"""What is required of the cards of one model, and the verdicts on them."""

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from microbench.catalog.discovery import Catalog, report_order
from microbench.catalog.finding_names import possible_findings
from microbench.catalog.spreads import known_spreads
from microbench.catalog.tolerances import tolerances_of
from microbench.comparison.changes import FAILING, tolerance_between_cards
from microbench.core.finding import Finding
from microbench.core.units import RATE_ENDINGS
from microbench.fleet import facts, plausibility
from microbench.fleet.backstop import Backstops, slow_clocks
from microbench.fleet.criteria import AcceptanceCriteria, judged
from microbench.fleet.folder import Plan
from microbench.fleet.outcome import Outcome
from microbench.fleet.peers import Spread
from microbench.fleet.policy import HEADLINE, Limit, ModelRules, Policy, suggestion
from microbench.fleet.references import Reference
from microbench.fleet.rows import Row, card_row
from microbench.fleet.summary import Figure, Summary
from microbench.fleet.survey import MeasuredCards, SurveyedCard, Verdict
from microbench.stats.intervals import Interval

_MOST_NAMED = 3  # figures in a note


class ModelCheck:
    """The cards of one model, which are never held against another's figures."""

    def __init__(
        self,
        model: str,
        cards: MeasuredCards,
        policy: Policy,
        catalog: Catalog,
        references: Sequence[Reference] | None,
        backstops: Backstops,
    ) -> None:
        self._model, self._cards, self._policy, self._catalog = model, cards, policy, catalog
        self._references, self._backstops = references, backstops
        self._tolerances, self._repeats = tolerances_of(catalog), known_spreads(catalog, model)
        self._rules = policy.models.get(model, ModelRules())
        self._known: dict[str, Figure] = {}
        for _, summary in cards:
            self._known.update(summary.figures)
        devices = {card.card.device for card, _ in cards}
        # What no card of the model can do is required only by name.
        self._lacking = {
            probe
            for probe, entry in catalog.probe_files.items()
            if all(entry.probe.lacks(device) for device in devices)
        }
        self._bounded = [pattern for pattern, limit in self._rules.limits.items() if limit.bounds]
        self._wanted = (HEADLINE,) if policy.fleet.require is None else policy.fleet.require

    def judge(self, outcome: Outcome) -> None:
        ignored = self._matching(self._policy.fleet.ignore)
        limits: dict[str, Limit] = {}
        for pattern in sorted(self._rules.limits, key=lambda pattern: pattern in self._known):  # a whole name wins
            for name in self._matching([pattern]):
                limits[name] = self._rules.limits[pattern].over(limits.get(name, Limit()))
        demands = {*self._wanted, *self._bounded}
        required = (self._matching(demands) - ignored) | (demands & self._known.keys())  # a whole name is never ignored
        shown = required | (self._matching([HEADLINE, *limits]) - ignored)
        outcome.rows.extend(self._gaps(required, outcome.plan))
        if HEADLINE in self._wanted and (left_out := self._left_out(outcome.plan)):
            gap = f"The fleet was measured without {', '.join(left_out)}, which the headline figures need."
            if self._policy.fleet.require is None:
                outcome.notes.append(f"{gap} That part of {self._model} is not judged.")
            else:
                remedy = "Measure a new --folder with no --probes, or require less."
                outcome.rows.append(Row("", "", self._model, HEADLINE, "missing", f"{gap} {remedy}"))
        outcome.notes.extend(
            f"Nothing of {self._model} is ignored by {pattern}.{suggestion(pattern, self._known)}"
            for pattern in self._policy.fleet.ignore
            if not self._matching([pattern])
        )
        kinds: dict[tuple[str, int], list[tuple[SurveyedCard, Summary]]] = {}
        for card, summary in self._cards:
            kinds.setdefault(card.kind, []).append((card, summary))
        doubts: set[tuple[str, str]] = set()
        for pattern, limit in self._rules.limits.items():
            names = sorted(self._matching([pattern]))
            doubts |= {(pattern, doubt) for doubt in plausibility.wrong_unit(limit, names, self._cards)}
        for kind, cards in kinds.items():
            every = [
                self._criteria(kind, name, limits.get(name, Limit()), required=name in required)
                for name in sorted(shown, key=report_order)
            ]
            spreads = outcome.spreads.setdefault(kind, {})
            for criteria in every:
                doubts |= {(criteria.about.name, doubt) for doubt in plausibility.wrong_side(criteria)}
                rows, spread = judged(criteria, cards, self._policy.fleet)
                outcome.rows.extend(rows)
                if spread:
                    spreads[criteria.about.name] = spread
            measured = [criteria for criteria in every if criteria.required and criteria.about.name in spreads]
            self._judge_as_a_whole(kind, cards, measured, outcome)
        outcome.rows.extend(Row("", "", self._model, name, "invalid", doubt) for name, doubt in sorted(doubts))
        outcome.rows.extend(self._probes(outcome.plan, required, ignored))
        outcome.rows.extend(facts.judged(self._cards, self._rules.card))
        if self._policy.fleet.backstop and self._references is None:
            outcome.rows.extend(slow_clocks(self._cards))

    def _criteria(self, kind: tuple[str, int], name: str, limit: Limit, *, required: bool) -> AcceptanceCriteria:
        about = Finding(name, 0, 0, 0, probe=self._known[name].probe, headline=self._known[name].headline)
        tolerance = tolerance_between_cards(about, self._tolerances, self._repeats)
        if limit.tolerance_percent is not None:
            tolerance = replace(tolerance, percent=limit.tolerance_percent, floor=0)
        criteria = AcceptanceCriteria(about, required, limit, self._reference(kind, name, about.probe), tolerance)
        if self._policy.fleet.backstop and self._references is None and self._is_card_speed(criteria):
            backstop = self._backstops.of(kind, about, higher_is_better=criteria.better == "higher")
            return replace(criteria, backstop=backstop)
        return criteria

    def _is_card_speed(self, criteria: AcceptanceCriteria) -> bool:
        """Another host may rightly be several times slower."""
        on_device = self._catalog.probe_files[criteria.about.probe].probe.timed_on_device
        return criteria.is_speed and (on_device or criteria.tolerance.between_cards)

    def _judge_as_a_whole(
        self, kind: tuple[str, int], cards: MeasuredCards, required: Sequence[AcceptanceCriteria], outcome: Outcome
    ) -> None:
        """Says what rests on like cards alone, which may all be slow."""

        def held(criteria: AcceptanceCriteria) -> bool:
            found = filter(None, (summary.figures.get(criteria.about.name) for _, summary in cards))
            return criteria.anchored or bool(criteria.backstop and any(map(criteria.backstop.bound, found)))

        if self._references is not None:  # a figure that the reference cannot serve does not pass
            return
        speeds = [criteria for criteria in required if self._is_card_speed(criteria)]
        deciding = [criteria for criteria in speeds if criteria.about.name.endswith(RATE_ENDINGS)] or speeds
        unheld = [criteria.about.name for criteria in required if not held(criteria)]
        if self._policy.fleet.backstop and deciding and not any(map(held, deciding)):
            reason = (
                f"Nothing but like cards shows the speed of {self._model} with {kind[1]} SMs, and all may be slow. "
                f"Give {deciding[0].about.name} a limit, pass --reference, or set backstop = false in the policy."
            )
            outcome.rows.append(Row("", "", self._model, "backstop", "no reference", reason))
        elif unheld:
            outcome.notes.append(f"Of {self._model}, only like cards can vouch for {_some(unheld)}.")
        if behind := list(filter(None, (_behind(criteria, outcome.spreads[kind]) for criteria in required))):
            outcome.notes.append(f"The median {self._model} is slower than the shipped recording in {_some(behind)}.")

    def _matching(self, patterns: Iterable[str]) -> set[str]:
        found = set()
        able = {name: figure for name, figure in self._known.items() if figure.probe not in self._lacking}
        for pattern in patterns:
            if pattern in self._known:
                found.add(pattern)
            elif pattern == HEADLINE:
                found |= {name for name, figure in able.items() if figure.headline}
            else:
                found.update(fnmatch.filter(able, pattern) or fnmatch.filter(able, f"{pattern}.*"))
        return found

    def _left_out(self, plan: Plan) -> list[str]:
        """The probes with a headline figure that nobody ignores, which no card was asked to run."""
        ignore = [form for pattern in self._policy.fleet.ignore for form in (pattern, f"{pattern}.*")]

        def wanted(finding: Finding) -> bool:
            return finding.headline and not any(fnmatch.fnmatchcase(finding.name, form) for form in ignore)

        unasked = (
            entry for entry in self._catalog.probe_files.values() if entry.id not in (*plan.probes, *self._lacking)
        )
        return [
            entry.id
            for entry in unasked
            if entry.probe.headline and (not ignore or any(map(wanted, possible_findings(entry))))
        ]

    def _gaps(self, required: Collection[str], plan: Plan) -> Iterator[Row]:
        """What the policy asks for that no card can answer."""
        implied = self._policy.fleet.require is None and self._bounded  # the probes need have no headline figure then
        asked = dict.fromkeys((*(() if implied else self._wanted), *self._rules.limits))
        unmatched = [pattern for pattern in asked if not self._matching([pattern])]
        for pattern in unmatched:
            hint = suggestion(pattern, self._known)
            reason = f"No {self._model} has it.{hint} If the name is right, measure its probe with --probes."
            if pattern == HEADLINE:
                reason = f"The {len(plan.probes)} probes gave no headline figure of {self._model}. Use --require."
            yield Row("", "", self._model, pattern, "missing", reason)
        if not required and not unmatched:
            yield Row("", "", self._model, "", "missing", f"No figure of {self._model} is required. Name some.")
        for card, _ in self._cards:
            if self._policy.models and self._model not in self._policy.models:
                reason = f"The policy covers {', '.join(self._policy.models)}. Add [models.{self._model}] to it."
                yield card_row(card, "model", "no reference", reason)
            elif not required:
                yield card_row(card, "", "missing", "It has none of the required figures.")

    def _reference(self, kind: tuple[str, int], name: str, probe: str) -> Interval | str | None:
        if self._references is None:
            return None
        like = next((given for given in self._references if (given.model, given.device.sm_count) == kind), None)
        if like is None:
            return f"no reference is a {kind[0]} with {kind[1]} SMs"
        figure = like.figure(name, probe)
        return f"the reference {like.name} cannot serve: {figure}" if isinstance(figure, str) else figure

    def _probes(self, plan: Plan, required: Collection[str], ignored: Collection[str]) -> Iterator[Row]:
        """What no figure's verdict would show: a probe that gave none on any card, and earlier failures."""
        covered = {self._known[name].probe for name in (*required, *ignored)}
        silent = set(plan.probes) - {figure.probe for figure in self._known.values()} - self._lacking
        others = [probe for probe in plan.probes if probe not in covered and probe not in self._lacking]
        for card, summary in self._cards:
            for probe in others:
                # With no figure from any card, nothing says that its figures are not among the wanted ones.
                needed = probe in silent and any(pattern not in self._known for pattern in self._wanted)
                if (tried := summary.tries.get(probe)) is None:
                    yield card_row(card, probe, "missing", "it did not run", required=needed)
                elif tried.status != "ok":
                    verdict: Verdict = "skipped" if tried.status == "skipped" else "error"
                    yield card_row(card, probe, verdict, tried.reason, required=needed)
            for failure in dict.fromkeys(summary.failures):
                if failure.wrong_output:  # a luckier try does not make up for it
                    yield card_row(card, failure.probe, "fail", f"a kernel's output was wrong: {failure.reason}")
                elif (last := summary.tries.get(failure.probe)) and last.status != "failed":
                    reason = f"an earlier try failed: {failure.reason}"
                    yield card_row(card, failure.probe, "pass", reason, required=False, unusual=True)


def _behind(criteria: AcceptanceCriteria, spreads: Mapping[str, Spread]) -> str:
    """The figure with its distance, if the median card is worse than the shipped one by more than the tolerance."""
    shipped, median = criteria.backstop and criteria.backstop.shipped, spreads[criteria.about.name].median
    if not shipped or criteria.change(shipped, median) not in FAILING:
        return ""
    return f"{criteria.about.name} ({100 * (median / shipped - 1):+.1f} %)"


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)
