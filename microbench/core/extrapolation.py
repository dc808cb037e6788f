"""The warning that a model gives for a prediction outside the range that it was fitted to."""


class ExtrapolationWarning(UserWarning):
    """Warns that a prediction is outside the measured range, so the model's `error_percent` does not apply to it.

    Example:
        warnings.simplefilter("error", microbench.models.ExtrapolationWarning)
    """
