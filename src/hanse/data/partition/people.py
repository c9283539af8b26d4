"""The people whom a partition's rules apply to, each with one class or one value."""

import numpy as np

from hanse.arrays import Floats, Integers
from hanse.data.cohort import SPLIT_WORDS, TRAIN, kept_and_labelled
from hanse.data.identifiers import MOST_LIKELY_CLASSES, is_named_as_class
from hanse.data.sample import Sample
from hanse.data.selection import satisfies
from hanse.errors import InputError
from hanse.names import label_order


class Trainees:
    """Those with a row that has a target, passes 'data.keep', and is not set apart by the split column."""

    def __init__(self, sample: Sample) -> None:
        data, codes = sample.data, sample.subjects.codes
        kept, has_target = kept_and_labelled(sample)
        trains = kept & has_target
        self.usable_rows = trains.copy()
        if data.split is not None:
            parts = sample.column(data.split).labels()
            # An unknown word is refused later, by the site that gets the row.
            trains &= np.array([*(SPLIT_WORDS.get(key, TRAIN) == TRAIN for key in parts.keys), True])[parts.codes]
        self._sample = sample.where(trains)
        self.person_of_row = np.arange(len(sample)) if codes is None else codes
        self.people, self._trainee_of_row = np.unique(self.person_of_row[trains], return_inverse=True)

    def __len__(self) -> int:
        return len(self.people)

    def classes(self, setting: str) -> Integers:
        """Each one's commonest class. They are numbered from 0 with no gaps, in the order of their labels."""
        data = self._sample.data
        if not self._has_classes():
            raise InputError(
                f"'simulation.{setting}' needs classes, and the target '{data.target}' is a quantity. Use "
                "'simulation.target_ranges', or if it does hold classes, set 'data.task' to \"classification\"."
            )
        column = self._sample.column(data.target)
        if data.positive is not None:
            of_rows = satisfies(column, data.positive).astype(np.int64)
        else:
            labels = column.labels()
            in_order = sorted(range(len(labels.texts)), key=lambda code: label_order(labels.texts[code]))
            of_rows = np.argsort(in_order)[labels.codes]
        width = int(of_rows.max()) + 1
        pairs, rows = np.unique(self._trainee_of_row * width + of_rows, return_counts=True)
        pairs = pairs[np.lexsort((-rows, pairs // width))]
        commonest = pairs[np.unique(pairs // width, return_index=True)[1]] % width
        return np.unique(commonest, return_inverse=True)[1]

    def values(self) -> Floats:
        """Each one's mean target."""
        target = self._sample.data.target
        if self._has_classes():
            raise InputError(
                f"'simulation.target_ranges' needs a quantity, and the target '{target}' holds classes. Use "
                "'simulation.classes_per_site' or 'simulation.dirichlet', or if it is a quantity, set 'data.task'."
            )
        totals = np.bincount(self._trainee_of_row, self._sample.column(target).numbers())
        return np.asarray(totals / np.bincount(self._trainee_of_row))

    def _has_classes(self) -> bool:
        """As the statistics round will decide, which can only run once there are sites."""
        data = self._sample.data
        if data.event is not None or data.task is not None:
            return data.task == "classification"
        column = self._sample.column(data.target)
        if data.positive is not None or data.classes is not None or column.kind == "text":
            return True
        values = np.unique(column.numbers())
        looks_like_class = self._sample.has_class_indices or is_named_as_class(data.target)
        return not np.any(values % 1) and (looks_like_class or len(values) <= MOST_LIKELY_CLASSES)
