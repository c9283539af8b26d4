"""Putting a run's outcome together as a record and a model."""

from hanse.arrays import Named
from hanse.data.schema import Schema
from hanse.federation.coordinator import Outcome
from hanse.federation.costs import Costs
from hanse.federation.evaluation import own_scores
from hanse.federation.holdings import Holdings
from hanse.learning.coefficients import intercepts_in_data_units
from hanse.learning.exact.likelihood import as_coefficients
from hanse.models.card import Card, Provenance
from hanse.models.saved import TrainedModel
from hanse.plan.disclosure import who_sees_what
from hanse.plan.plan import Plan
from hanse.report.record import Record, Round, SiteRecord
from hanse.study.code import Code
from hanse.version import VERSION


def coordinators_record(plan: Plan, outcome: Outcome, rounds: list[Round], costs: Costs) -> Record:
    """What the coordinator knows."""
    fit, schema, findings = outcome.fit, outcome.survey.schema, outcome.survey.findings
    return Record(
        settings=plan.settings,
        fingerprint=plan.study.fingerprint,
        is_simulated=False,
        algorithm=plan.method(schema).algorithm,
        l2=fit.l2,
        schema=schema,
        scores=outcome.scores,
        baselines=None,
        sites={
            name: SiteRecord(counts=counts, weight=fit.shares.get(name, 0.0), scores=outcome.site_scores.get(name))
            for name, counts in outcome.counts.items()
        },
        rounds=rounds,
        coefficients=fit.coefficients,
        left_out=findings.left_out,
        imputed=findings.imputed,
        notes=[*findings.notes(), *plan.notes(schema), *fit.notes],
        disclosure=who_sees_what(plan, len(outcome.counts), schema, outcome.counts),
        suspects=fit.trust.suspects,
        is_examined=fit.trust.is_settled,
        costs=costs,
        spread=outcome.spread,
        failure=str(fit.failure) if fit.failure else None,
    )


def own_record(site: Holdings, weights: Named, weight: float) -> SiteRecord:
    """What one site knows of itself."""
    prepared = site.prepared
    return SiteRecord(
        counts=site.counts,
        left_out=site.left_out,
        weight=weight,
        scores=own_scores(site, weights),
        description=prepared.description,
        intercepts=_intercepts(prepared.schema, weights, prepared.learner.own_weights(weights)),
        notes=[*site.notes, *_on_own_intercept(site)],
    )


def trained_model(plan: Plan, record: Record, weights: Named, own_weights: dict[str, Named]) -> TrainedModel:
    """`own_weights` has the intercepts of the sites at hand, if the study gives each its own."""
    settings, own_model, schema = plan.settings, plan.study.own_model, record.schema
    rows = {name: site.counts.train for name, site in record.sites.items()}
    card = Card(
        provenance=Provenance(settings.name, record.fingerprint, VERSION, record.algorithm, rows),
        model=settings.model,
        code=own_model if isinstance(own_model, Code) else None,
        inputs=schema.input_names if schema.tensor_shape is None else [],
        schema=schema,
        data=settings.data,
        site_column=settings.simulation.site_column,
        site_intercepts={name: own["bias"].tolist() for name, own in own_weights.items() if own},
    )
    return TrainedModel(card, plan.method(schema).state_dict(weights), own_model)


def _on_own_intercept(site: Holdings) -> list[str]:
    model, shares = site.settings.model, site.prepared.description.class_shares
    if not (model.site_intercepts and model.l2 == 0 and 0 in shares.values()):
        return []
    return [
        "Its training rows lack a class, so with no penalty its intercept is infinite, and the figure given only "
        "stands for that. The other coefficients are not affected."
    ]


def _intercepts(schema: Schema, weights: Named, own: Named) -> list[float] | None:
    return intercepts_in_data_units(schema, as_coefficients(weights | own)) if own else None
