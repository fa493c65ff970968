"""Learning curves of batches that share prefixes (`group` above 1) against shuffled ones.

The quickstart's compositional arm at 128 sentences a step, on tuning seeds. Seconds are those
spent in training steps. The run's report draws the curves.
"""

import argparse
from itertools import accumulate
from pathlib import Path

from common import describe

import entailed
from entailed.cli.options import prepare_libraries
from entailed.studies.facts.results import Study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/batch-groups"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--groups", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    prepare_libraries()
    describe()
    changes = {"batch_size": 128, "steps": 800, "probe_every": 50, "sweep.group": options.groups}
    changes["seeds"] = options.seeds
    run = entailed.run(
        "quickstart", out=options.work, only="compositional", set=changes, jobs=options.jobs
    )
    for arm in Study.load(run.folder).arms:
        for trial in arm.trials:
            seconds = list(accumulate(line["seconds"] for line in trial.log("train.jsonl")))
            reached = []
            for key, goal in (("train_accuracy", 0.9), ("accuracy", 0.7)):
                step = next((x["step"] for x in trial.log("probes.jsonl") if x[key] >= goal), 0)
                when = f"step {step}, {seconds[step - 1]:.0f} s" if step else "never"
                reached.append(f"{key} {goal:.0%}: {when}")
            print(
                f"{arm.name}, seed {trial.seed}: {'; '.join(reached)}; after {seconds[-1]:.0f} s, "
                f"training {trial.on_train.accuracy:.0%} and held-out {trial.result.accuracy:.0%}"
            )


if __name__ == "__main__":
    main()
