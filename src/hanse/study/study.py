"""A study: its settings, its code, and where this machine finds the data."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hanse.errors import InputError, did_you_mean, located
from hanse.names import in_groups, label_key, tidy
from hanse.study.code import Code
from hanse.study.parsing import SOURCE_KEYS, convert, parse_assignment, read_toml, with_changes
from hanse.study.settings import Settings
from hanse.study.source import Source

IMAGE_MODELS = ("cnn", "resnet")
BUILT_IN_MODELS = ("linear", "mlp", *IMAGE_MODELS)
MOST_NAME_LENGTH = 100
FROM_PYTHON = "(given in Python)"

OwnCode = Code | Callable[..., Any]


class Study:
    """Takes the tables of a study file as keywords.

    In Python a site's data may also be a data frame, a pair of tensors or a torch `Dataset`, and the model
    a `torch.nn.Module` or a function that builds one:

        Study(data={"target": "disease"}, sites={"a": frame_a, "b": frame_b, "c": frame_c}, model=net)
    """

    def __init__(self, folder: str | os.PathLike[str] = ".", /, **tables: Any) -> None:
        self.folder = Path(folder)
        self.path: Path | None = None
        if callable(tables.get("model")):
            tables["model"] = {"name": tables["model"]}
        self._tables = tables

        sites, simulation, model = (_table(tables, name) for name in ("sites", "simulation", "model"))
        self.sources = {site_name(n): Source.of(given, self.folder, f"sites.{n}") for n, given in sites.items()}
        if len({label_key(name) for name in self.sources}) < len(sites):
            raise InputError("Two sites have the same name, apart from letter case or spaces.")
        to_divide = {key: simulation.pop(key) for key in SOURCE_KEYS if key in simulation}
        self.to_divide = Source.of(to_divide, self.folder, "simulation") if to_divide else None
        self.own_model = self._own_code(model, "name")
        self.own_loss = self._own_code(model, "loss")

        plain = {**tables, "sites": list(self.sources), "simulation": simulation, "model": model}
        if any(source and source.holds_tensors for source in (*self.sources.values(), self.to_divide)):
            plain["data"] = {"target": "target", **_table(tables, "data")}  # Tensors have no column names.
        self.settings = convert(plain, Settings)
        self._check_sources()

    @classmethod
    def load(cls, path: str | os.PathLike[str], changes: Mapping[str, Any] | Sequence[str] = ()) -> "Study":
        """Read a study file. `changes` is {"training.rounds": 5}, or as on a command line ["training.rounds=5"]."""
        path = Path(path)
        changes = changes if isinstance(changes, Mapping) else dict(map(parse_assignment, changes))
        with located(file=str(path)):
            study = cls(path.parent, **with_changes({"name": path.stem, **read_toml(path)}, changes))
        study.path = path
        return study

    @classmethod
    def agreed(cls, settings: Settings, model_code: Code | None, loss_code: Code | None) -> "Study":
        """As a real site receives it, with no data."""
        names = (None if settings.model.name in BUILT_IN_MODELS else settings.model.name, settings.model.loss)
        if names != tuple(code and code.reference for code in (model_code, loss_code)):
            raise InputError("The study's code is not the code that its settings name.")
        study = cls.__new__(cls)
        study.folder, study.path, study._tables, study.sources, study.to_divide = Path(), None, {}, {}, None
        study.settings, study.own_model, study.own_loss = settings, model_code, loss_code
        return study

    def changed(self, changes: Mapping[str, Any]) -> "Study":
        """A copy with other values for some dotted keys."""
        return Study(self.folder, **with_changes(self._tables, changes))

    def sets(self, table: str, key: str) -> bool:
        """Whether its author gave this key, rather than left it to its default."""
        return key in _table(self._tables, table)

    @property
    def code(self) -> list[Code]:
        return [own for own in (self.own_model, self.own_loss) if isinstance(own, Code)]

    @property
    def fingerprint(self) -> str:
        """Covers settings and code, not local paths, so every party computes the same one."""
        settings = msgspec.structs.replace(self.settings, sites=sorted(self.settings.sites))
        agreed = msgspec.json.encode([settings, self.code], order="sorted")
        return in_groups(hashlib.sha256(agreed).hexdigest()[:32])

    def _own_code(self, model: dict[str, Any], key: str) -> OwnCode | None:
        """Take the user's code out of the model's table, and leave a name for it with no path."""
        given: Callable[..., Any] | str | None = model.get(key)
        if callable(given):
            model[key] = FROM_PYTHON
            return given
        if not isinstance(given, str) or (key == "name" and given in BUILT_IN_MODELS):
            return None
        if key == "name" and ":" not in given and not given.endswith(".py"):
            options = f"{', '.join(BUILT_IN_MODELS)} or file.py:function"
            hint = did_you_mean(given, BUILT_IN_MODELS)
            raise InputError(f"'model.name' cannot be '{given}'. Choose {options}.{hint}")
        code = Code.read(given.replace("\\", "/"), self.folder)
        model[key] = code.reference
        return code

    def _check_sources(self) -> None:
        simulation = self.settings.simulation
        ways_to_divide = (simulation.site_column is not None) + (simulation.sites is not None)
        if self.to_divide is None and not self.sources:
            raise InputError("The study has no data. List files under [sites], or set 'simulation.file'.")
        if self.to_divide is not None and self.sources:
            raise InputError("The study has both [sites] and 'simulation.file'. Keep one of them.")
        if self.to_divide is not None and ways_to_divide != 1:
            raise InputError("With 'simulation.file', set either 'simulation.site_column' or 'simulation.sites'.")
        if self.to_divide is None and ways_to_divide:
            raise InputError("'site_column' and 'sites' under [simulation] need 'simulation.file'.")


def _table(tables: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = tables.get(name, {})
    if not isinstance(table, Mapping):
        raise InputError(f"'{name}' must be a table: put its keys under a line [{name}].")
    return dict(table)


def site_name(name: object) -> str:
    text = tidy(str(name))
    if not (0 < len(text) <= MOST_NAME_LENGTH and text.isprintable()):
        raise InputError(f"A site's name must have 1 to {MOST_NAME_LENGTH} printable characters: {text[:200]!r}")
    return text
