"""What can go wrong with a model."""


class ModelError(RuntimeError):
    """A model cannot be found, downloaded, converted or loaded as asked."""


class InferenceError(RuntimeError):
    """One call failed. The engine stays usable."""
