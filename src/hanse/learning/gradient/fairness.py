"""q-FedAvg (Li et al., 2020), which minimises the sites' losses to the power q + 1."""

import math

from hanse.arrays import Named, inner_product
from hanse.errors import InputError
from hanse.secure.encoding import NotFiniteError

LEAST_EMPHASIS, MOST_EMPHASIS = 1e-30, 1e30  # What a float32 change can be multiplied by.


def emphasis_and_damping(q: float, loss: float, change: Named, step_size: float | None) -> tuple[float, float]:
    """A site's F^q, and its h / L. The step is the sum of F^q times the change, over the sum of h / L.

    L is one over the size of the one gradient step that the local steps amount to. L times the squared change is then
    the fall in the loss, to first order. It counts as at most the loss itself. Adam has no such step
    size, and its steps do not grow with the gradient, so they are not damped.
    """
    if loss < -1e-6:
        raise InputError("'federation.fairness' needs a loss that is never negative.")
    loss = max(loss, LEAST_EMPHASIS ** (1 / max(q, 1)))
    if not q * math.log(loss) < math.log(MOST_EMPHASIS):  # Written so that NaN fails too.
        raise NotFiniteError("The loss is not finite, or too large to raise to the power 'federation.fairness'.")
    fall = 0.0 if step_size is None else inner_product(change, change) / step_size
    return loss**q, loss**q * (1 + q * min(fall / loss, 1.0))
