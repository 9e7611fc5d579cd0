"""Does resampling help a network of your own?

    cardie --config=resampling_network --config.network=mine.py:Net --config.inputs=low/ \\
        --config.targets=high/

24 short trainings on small crops, each as in train_network.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings."""
    return StudyConfig(
        network="nafnet_tiny",
        steps=1000,
        batch_size=8,
        learning_rate=2e-3,
        schedule="cosine",
        beta2=0.99,
        evaluations=1,
        crop=48,
        same_batches=True,
        arms="none,random,cardie",
    )
