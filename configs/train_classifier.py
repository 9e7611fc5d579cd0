"""Fine-tunes a classifier on labelled images, with or without the adverse conditions.

    cardie --config=train_classifier --config.inputs=photos/ --config.conditions=dark,fog

Its workdir is a model for adverse.
"""

from cardie_jax.tasks.train_classifier import ClassifierConfig


def get_config() -> ClassifierConfig:
    """The preset's settings."""
    return ClassifierConfig(
        network="resnet18",
        epochs=10,
        learning_rate=3e-5,
        schedule="cosine",
        evaluations=5,
        crop=224,
        max_side=384,
        input_feature="",
        target_feature="image",
    )
