"""What a fit shows in a terminal or a notebook."""

from collections.abc import Collection

import pandas as pd

from distreg.data.table import Table
from distreg.design import RESIDUAL, ResponseTerm
from distreg.design.resizing import smooths_of
from distreg.model.adequacy import complaints, recorded, show_k
from distreg.results import summaries
from distreg.results.base import Fitted
from distreg.results.diagnostics import verdict
from distreg.results.imputed import report
from distreg.results.pages import Page, Section, estimates, number
from distreg.results.quantities import derived_names, linked
from distreg.results.summaries import constants_of, describe_all

MAX_ROWS = 40  # of one parameter
_COLUMNS = ["mean", "sd", "2.5%", "97.5%"]


def overview(fit: Fitted, without: Collection[str] = ()) -> Page:
    """Lay out the model, the verdict and the estimates, `without` those of some parameters."""
    family, summary = fit.model.family, summaries.summary(fit)
    sampled, model = fit.draws.exact, fit.model.wiring
    names = [name for name in summary.index.unique("parameter") if name not in without]
    constant = [name for name in names if name in constants_of(fit)]
    sections = [
        estimates_section(f"{name} ({model.links[name]} link)", summary.loc[name], sampled)
        for name in names
        if name not in constant and name in model.links
    ]
    if constant:
        table = summary.loc[constant].set_axis([linked(model, name) for name in constant])
        sections.append(estimates_section("Constant parameters", table, sampled))
    if fit.model.structure.residual:
        sections.append(estimates_section("Residual correlation", summary.loc[RESIDUAL], sampled))
    derived = [name for name in derived_names(family) if name in constants_of(fit)]
    # The first threshold is a parameter, and is repeated to stand with those that derive from it.
    thresholds = [name for name in family.hosts.get(family.first, ()) if name in constant]
    if len(thresholds) > 1:  # unless each is a parameter
        thresholds = []
    elif thresholds:
        thresholds, derived = [*thresholds, *derived], []
    linked_only = [name for name in constant if model.links[name] != "identity"]
    natural = [*(name for name in linked_only if name not in derived), *derived]
    for heading, shown in ("On the natural scale", natural), ("Thresholds", thresholds):
        numbers = [describe_all(constants_of(fit)[name][:, None], 0.95)[0] for name in shown]
        if rows := [[name, *estimates(*x)] for name, x in zip(shown, numbers, strict=True)]:
            sections.append(Section(heading, _COLUMNS, rows))
    misfits = complaints(recorded(fit.draws))
    lines = [*verdict(fit.draws, summary["ess"], summary["r_hat"]), *misfits]
    lines += report.advice(fit)
    title = f"Bayesian regression, {family.name} family"
    return Page(title, _facts(fit, sampled), not (fit.draws.problems or misfits), lines, sections)


def _facts(fit: Fitted, sampled: bool) -> dict[str, str]:
    family, design = fit.model.family, fit.model.structure
    facts = {"Formula": " ".join(fit.model.formula.split())}
    # An option that is True or False only says which parts the formula has.
    options = family.state().get("options", {})
    options = {name: x for name, x in options.items() if x is not None and name[0] != "_"}
    if options := {name: x for name, x in options.items() if not isinstance(x, bool)}:
        facts["Options"] = ", ".join(f"{name} = {value}" for name, value in options.items())
    if family.levels is not None and family.response_kind == "binary":
        failure, success = family.levels
        facts["Success"] = f"{design.response.name} = {success} (against {failure})"
    elif family.levels is not None:
        joint = " < " if family.response_kind == "ordered" else ", "
        facts["Categories"] = joint.join(map(str, family.levels))
    facts["Rows"] = f"{fit.nobs:,}"
    facts |= _qualifiers(design.response, fit.nobs)
    facts |= _uncertain(fit)
    # A term may have only those groups that are at one level of its ``by``.
    counts = {(term.group, term.levels): term.count for term in design.group_terms()}
    groups = {name: sum(n for (g, _), n in counts.items() if g == name) for name, _ in counts}
    if groups:
        facts["Groups"] = ", ".join(f"{name} ({count:,})" for name, count in groups.items())
    terms = [*design.terms, *filter(None, [design.residual])]
    if told := dict.fromkeys(f"{term.name}: {term.facts}" for term in terms if term.facts):
        facts["Structures"] = "; ".join(told)
    if design.dropped:
        facts["Empty cells"] = f"dropped {design.dropped}"
    edf = summaries.edf(fit)
    shown = [
        f"{term.name} in {name}: {edf[name, term.name]:.1f} ({show_k(term.smooth.k)})"
        for (name, _), term in smooths_of(design).items()
        if (name, term.name) in edf.index
    ]
    if shown:
        facts["Smooth edf"] = "; ".join(
            shown if len(shown) <= 6 else [*shown[:6], "more in diagnostics()"]
        )
    chains, draws = fit.draws.shape
    count = f"{chains} chain{'s' * (chains > 1)} of {draws:,}" if sampled else f"{chains * draws:,}"
    facts["Method"] = f"{fit.method}, {count} draws"
    if imputed := report.facts(fit):
        del facts["Method"]
    return facts | imputed


def _qualifiers(response: ResponseTerm, rows: int) -> dict[str, str]:
    """Count what is censored and weighted, so that a flipped code or a wrong scale shows."""
    facts = {}
    if response.censored is not None:
        kinds = zip(response.censored, ("left", "right", "in an interval"), strict=True)
        counts = ", ".join(f"{count:,} {kind}" for count, kind in kinds if count) or "none"
        facts["Censored"] = f"{counts} ({rows - sum(response.censored):,} observed)"
    if errors := response.errors:
        beside = f"; {errors.scale} is the residual beside them" if errors.residual else ""
        facts["Standard errors"] = f"known, {errors.values.label}{beside}"
    if (weighting := response.weighting) and weighting.total is not None:
        facts["Weights"] = f"{weighting.type}, summing to {weighting.total:,.8g}"
        if weighting.effective_rows is not None:
            facts["Weights"] += f", scaled to {weighting.effective_rows:,.1f} effective rows"
    return facts


def _uncertain(fit: Fitted) -> dict[str, str]:
    """Say what is unknown of each uncertain predictor, and what its true values depend on."""
    design, facts = fit.model.structure, {}
    for x in design.uncertain:
        told = [f"error sd {x.error.label}"] if x.error else []
        if x.may_be_missing and fit.model.has_data:
            count = (~x.present(Table.of(fit.model.data, x.columns))).sum()
            told.append(f"{count:,} missing")
        parts = (f"{name} ~ {design.predictors[name].text}" for name in x.parameters)
        facts[x.label] = "; ".join([*told, ", ".join(parts)])
    return facts


def estimates_section(heading: str, table: pd.DataFrame, sampled: bool) -> Section:
    """Lay out some rows of a summary."""
    formats = {"ess": ",.0f", "r_hat": ".3f"} if sampled else {}
    formats |= {"fmi": ".2f"} if "fmi" in table else {}
    columns = [*_COLUMNS, *formats]
    rows = [
        [term, *estimates(mean, sd, lower, upper), *map(number, others, formats.values())]
        for term, mean, sd, lower, upper, *others in table[
            ["mean", "sd", "lower", "upper", *formats]
        ].itertuples()
    ]
    if len(rows) > MAX_ROWS:
        # Both ends stay, since the scales come last.
        half = MAX_ROWS // 2 - 1
        gap = [f"({len(rows) - 2 * half:,} more in summary())", *[""] * len(columns)]
        rows = [*rows[:half], gap, *rows[-half:]]
    return Section(heading, columns, rows)
