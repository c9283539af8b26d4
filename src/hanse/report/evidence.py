"""The evidence against a site, in words that a hospital can act on."""

from hanse.data.schema import Target
from hanse.learning.weighting.evidence import Evidence
from hanse.report.formatting import number, percent, quoted, score


def finding(evidence: Evidence, target: Target) -> str:
    own, usual, column = evidence.own, evidence.usual, quoted(target.column)
    rows = f"{evidence.rows:,} of its rows"
    if evidence.classes is not None:
        recorded, predicted = map(quoted, evidence.classes)
        return (
            f"Its rows labelled {recorded} look like {predicted} to the shared model: on {rows} with that label, it "
            f"gives {predicted} a mean probability of {percent(own)}, where {percent(usual)} is usual."
        )
    if evidence.kind == "labels":
        return (
            f"Its labels disagree with the shared model: on {rows}, the model gives the recorded {column} a mean "
            f"probability of {percent(own)}, where {percent(usual)} is usual."
        )
    if evidence.kind == "level":
        return (
            f"Its values of {column} are far {'higher' if own > usual else 'lower'} than other sites': on {rows}, "
            f"their mean is {number(own)}, where {number(usual)} is usual."
        )
    if evidence.kind == "slope":
        return (
            f"Its values of {column} do not go with the shared model's predictions: on {rows}, the prediction moves by "
            f"{number(own)} for each unit of {column}, where {number(usual)} is usual."
        )
    return (
        f"Its events do not come in the order of risk that the shared model predicts: on {rows}, the C-index is "
        f"{score(own, 'c_index')}, where {score(usual, 'c_index')} is usual and 0.5 is chance."
    )


def likely_cause(evidence: Evidence, target: Target) -> str:
    column = quoted(target.column)
    if evidence.classes is not None:
        recorded, predicted = map(quoted, evidence.classes)
        return f"Cases of {predicted} may be recorded as {recorded}. Check the codes for these two classes."
    if evidence.kind == "level":
        return f"{column} may be in another unit, such as months for years. Check its unit and its missing-value codes."
    if evidence.kind == "order":
        return (
            "Times may be matched to the wrong patients, or events and censoring may be exchanged. "
            f"Check how {column} and the event were exported."
        )
    # Shuffled labels leave the probability near one half, and inverted ones near the mirror image of the usual.
    is_mirrored = 0.5 - evidence.own > (evidence.usual - 0.5) / 2
    if evidence.kind == "labels" and len(target.classes) == 2 and is_mirrored:
        first, second = map(quoted, target.classes)
        return f"The labels may be inverted. Check whether {first} and {second} are exchanged in {column}."
    what = "labels may be shuffled or miscoded" if evidence.kind == "labels" else "values may be shuffled or rescaled"
    return (
        f"The {what}, or an important input may be in the wrong unit. "
        f"Check that each {column} belongs to its patient, and then the codes and units."
    )
