"""How a model says that a plain number lies outside what it was built from."""


class ExtrapolationWarning(UserWarning):
    """The prediction is outside the measured range, so the model's `error_percent` does not hold for it."""
