"""Does resampling or relighting help a tone model? The quickest and most exact study.

    cardie --config=resampling_curves --config.inputs=low/ --config.targets=high/

Runs of `curves` take seconds and vary little. docs/resampling.md has its results.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings. The last step is the result, as choosing among steps adds noise."""
    return StudyConfig(
        network="curves",
        max_side=128,
        steps=1000,
        learning_rate=1e-2,
        schedule="cosine",
        beta2=0.99,
        weight_decay=0.3,
        evaluations=1,
        crop=16,
        spread=True,
        seeds=3,
        same_batches=True,
        arms="none,cardie,relight",
    )
