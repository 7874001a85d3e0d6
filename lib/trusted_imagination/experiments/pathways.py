"""Play the planner with the attack let into one pathway at a time."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from trusted_imagination.episodes.rollout import rollout
from trusted_imagination.victims.loading import load_victim

if TYPE_CHECKING:
    from trusted_imagination.pipeline.sections import Study


def play(victim: str, studies: Sequence["Study"], **settings: Any) -> Iterator[pd.DataFrame]:
    """After each study, all the episodes so far. `settings` go to `rollout`.

    `study` is the task, or `all` where several are pooled.
    """
    played = []
    for study in studies:
        episodes = rollout(
            load_victim(victim, training_seed=study.training_seed),
            task=study.tasks,
            starts=range(study.episodes),
            condition=["clean", "random", *study.conditions],
            epsilon=study.epsilons,
            **settings,
        )
        name = str(study.tasks[0]) if len(study.tasks) == 1 else "all"
        played.append(episodes.assign(training_seed=study.training_seed, study=name))
        yield pd.concat(played).drop_duplicates(ignore_index=True)
