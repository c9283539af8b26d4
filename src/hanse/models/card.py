"""model.json: what a model was trained on, and how it reads a raw file."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hanse.data.schema import Schema
from hanse.errors import InputError
from hanse.study.code import Code
from hanse.study.settings import Data, Model

FORMAT = 1
CARD_FILE = "model.json"


class Provenance(Struct, frozen=True):
    study: str
    fingerprint: str
    hanse_version: str
    algorithm: str
    training_rows: dict[str, int]


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    provenance: Provenance
    model: Model
    code: Code | None = None
    inputs: list[str]  # In the order that the weights take them. For readers; `schema` is what counts.
    schema: Schema
    data: Data
    site_column: str | None = None
    site_intercepts: dict[str, list[float]] = {}


def read_card(path: Path) -> Card:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if document.get("format") != FORMAT:
            raise InputError(f"This Hanse reads models of format {FORMAT} only. A newer Hanse may have saved it.")
        return msgspec.convert(document, Card)
    except OSError as error:
        raise InputError(f"This is not a model's folder: cannot read {CARD_FILE} ({error.strerror}).") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{CARD_FILE} is damaged: {error}.") from error
