"""What a study does, in plain words, for someone who is asked to approve it."""

import msgspec

from hanse.study.settings import Data, Section, Settings


def synopsis(settings: Settings) -> list[str]:
    data, training = settings.data, settings.training
    aim = f"the time in '{data.target}' to the event in '{data.event}'" if data.event else f"'{data.target}'"
    method = "" if training.algorithm == "auto" else f", by the algorithm '{training.algorithm}'"
    held_out = f"as '{data.split}' says" if data.split else f"{data.test_fraction:.0%} of them"
    return [
        f"It predicts {aim} with the model '{settings.model.name}'{method}.",
        f"Rows are held out for testing: {held_out}.",
        *([f"Its other settings: {'; '.join(changed)}."] if (changed := _changed(settings)) else []),
    ]


def _changed(settings: Settings) -> list[str]:
    """Every setting that differs from its default, so that the fingerprint covers nothing unseen."""
    plain = Settings(data=Data(target=settings.data.target))
    told = {"data.event", "data.split", "data.test_fraction", "model.name", "training.algorithm"}
    changed = [f"seed = {settings.seed}"] * (settings.seed != plain.seed)
    for table, own in msgspec.structs.asdict(settings).items():
        for field in msgspec.structs.fields(own) if isinstance(own, Section) else ():
            key, value = field.encode_name, getattr(own, field.name)
            if value != getattr(getattr(plain, table), field.name) and f"{table}.{key}" not in told:
                changed.append(f"{table}.{key} = {msgspec.json.format(msgspec.json.encode(value), indent=0).decode()}")
    return changed
