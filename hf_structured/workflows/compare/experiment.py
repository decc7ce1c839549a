"""A comparison's branches: which to train, from which warm-up, and their answers."""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from ... import __version__
from ...formats.io.staging import replacing
from ...formats.references import Completion
from ...hub.cards import CARD_FILE
from ...messages import check_known
from ...models.head import Options
from ...tasks import TASKS, Task
from ...tasks.base import Answer, Baseline
from ...tasks.counts import Counts, total
from ...training.callbacks.progress import quiet_transformers
from ...training.plan.defaults import AUTO, auto_settings
from ...training.plan.schedule import has_two_schedules
from ...training.run import fingerprints, run_folder
from ..recipes.recipe import Recipe
from ..recipes.settings import digest, typed, with_recipe
from ..train import card_details
from ..trials import Trial
from .report import paired_interval, resampled_scores, write_report

_HELD_OUT = ("validation", "test")
_NO_DROPOUT = {"mle_no_dropout": Baseline({"objective": "mle", "structured_dropout": "false"})}
_OBJECTIVE_KEYS = (
    *("objective", "objective_kwargs", "mle_weight", "structured_dropout"),
    *("adversarial_step", "word_masking", "average_weights"),
)
_SCHEDULE_KEYS = ("structured_learning_rate", "structured_lr_scheduler_type", "structured_warmup_steps")
_LATER_KEYS = (*_OBJECTIVE_KEYS, *_SCHEDULE_KEYS, "reset_optimizer_at_switch")
_IDLE_KEYS = ("compare", "output_dir", "card")  # they change no branch
_DEFAULTS: Options = {
    "branches": "mle_no_dropout,perceptron,hinge,raml",
    "seeds": "1,2,3",
    "split": "validation",
    "metric": "",
    "baseline": "mle",
    "keep": [],
}


def compare(recipe: str | Path | None = None, /, **settings: object) -> Options:
    """Train objectives beside continued MLE, from one warm-up and at equal steps.

    It takes the settings of `train`, and its own under `compare`. The figures that it returns, with their `table`,
    are also written to `output_dir`.
    """
    comparison = Comparison(with_recipe(recipe, settings))
    with quiet_transformers():
        figures = comparison.run()
    return {**figures, "table": write_report(comparison.folder, figures)}


def _branches(given: object, shared: Options, task: Task) -> dict[str, Baseline]:
    """Each with all its settings."""
    if AUTO in str(given) or shared.get("objective") == AUTO:
        shared = {"mle_steps": str(auto_settings(task.auto_class.heads[0].presets)["mle_steps"] or 0.5)} | shared
    shared = {"mle_steps": "0.5"} | shared
    plain = {key: value for key, value in shared.items() if key not in _OBJECTIVE_KEYS}
    listed = given if isinstance(given, dict) else dict.fromkeys(typed("compare.branches", given, list[str]))
    branches = {}
    for name, own in ({"mle": None} | listed).items():
        nouns = [other.noun for other in TASKS.values() if name in other.baselines]
        if nouns and name not in task.baselines:
            raise ValueError(f"The branch {name} is for {nouns[0]}s")
        if not isinstance(typed(name, own, Any), dict | None):  # blank, null and ~ are alike
            raise ValueError(f"The branch {name} must hold recipe keys or nothing, not {own!r}")
        named = (_NO_DROPOUT | task.baselines).get(name, Baseline({"objective": name}))
        # The recipe's objective settings belong to the recipe's objective.
        settings = (shared if name == shared.get("objective") else plain) | named.settings
        branches[name] = named._replace(settings=settings | (own if isinstance(own, dict) else {}))
    return branches


class Comparison:
    """Finished warm-ups and branches are kept under a digest of what they depend on, so none is trained twice."""

    def __init__(self, settings: Options) -> None:
        options = settings.get("compare") or {}
        if not isinstance(options, dict):
            raise ValueError("compare holds keys of its own, as in --compare.seeds 1,2")
        check_known("key of compare:", options, _DEFAULTS)
        options = _DEFAULTS | options
        self.recipe = Recipe.from_settings(settings)
        self.task = self.recipe.task
        if "output_dir" not in settings:
            raise ValueError("compare needs output_dir")
        self.folder = Path(settings["output_dir"]).expanduser()
        self.recipe.check_inputs(self.folder)
        seeds = typed("compare.seeds", options["seeds"], list[str])
        self.seeds = list(dict.fromkeys(typed("compare.seeds", seed, int) for seed in seeds))
        self.baseline = typed("compare.baseline", options["baseline"], str)
        self.kept = typed("compare.keep", options["keep"], list[str] | None) or []

        shared = {key: value for key, value in settings.items() if key not in _IDLE_KEYS}
        self.branches = _branches(options["branches"], shared, self.task)
        check_known("branch of this comparison:", [self.baseline, *self.kept], self.branches)
        for name, branch in self.branches.items():
            recipe = Recipe.from_settings(branch.settings)
            if (recipe.task.name, recipe.sources) != (self.task.name, self.recipe.sources):
                raise ValueError(f"The branch {name} changes the task or the data, which all branches must share")
            if branch.decoding and name in self.kept:
                raise ValueError(f"{name} has another branch's weights. Keep that, and load it with {branch.decoding}.")

        self.split, self.splits = options["split"], self.recipe.load_splits()
        check_known("compare.split", [self.split], _HELD_OUT)
        if self.split not in self.splits:
            raise ValueError(f"compare scores the {self.split} data, and there is none. Give {self.split}_file.")
        self.data = digest({split: corpus.rows for split, corpus in self.splits.items()})
        self.gold = self.task.gold_answers(self.splits[self.split])
        if all(answer is None for answer in self.gold):
            raise ValueError(f"There is nothing to score: every {self.split} row is only partly labelled.")
        self.scheme = "plain" if self.splits[self.split].scheme in (None, "plain") else "IOB2"
        self.metrics = self.task.compared_metrics(self.scheme)
        self.metric = options["metric"] or next(iter(self.metrics))
        check_known("compare.metric for this data:", [self.metric], self.metrics)

    def run(self) -> Options:
        """Train what is missing, and return the figures."""
        (self.folder / "branches").mkdir(parents=True, exist_ok=True)
        self.results: dict[str, list[Options]] = {name: [] for name in self.branches}  # one for each seed
        with tempfile.TemporaryDirectory(dir=self.folder) as self.scratch:
            keys = {name: self._key(branch) for name, branch in self.branches.items()}
            for seed in self.seeds:
                for name, key in keys.items():
                    self.results[name].append(self._result(name, seed, f"{key}-seed{seed}"))
        return self._figures()

    def _trial(self, branch: Baseline, seed: int, folder: Path | str, **options: object) -> Trial:
        trial = Trial.of(Recipe.from_settings(branch.settings), self.splits, folder, seed=seed, **options)
        for name in trial.head.own_modules if branch.zeroed else ():
            for parameter in getattr(trial.head, name).parameters():
                parameter.detach().zero_()
        return trial

    def _key(self, branch: Baseline) -> str:
        """The digest of what a branch's weights depend on, but for the seed."""
        # This refuses a bad branch now, not after the others have trained, and downloads its base model.
        trial = self._trial(branch, self.seeds[0], self.scratch)
        head, rows = trial.head, trial.reading.fingerprint  # those hold what a list, a text or a teacher gives
        base = fingerprints.of_model(head.name_or_path, **Recipe.from_settings(branch.settings).hub_options)
        return digest([branch.settings, branch.zeroed, self.data, rows, base, __version__, head.presets])

    def _warm_up(self, branch: Baseline, seed: int, trial: Trial) -> Path | None:
        """The checkpoint at the switch, shared by all branches that differ only after it."""
        step = trial.phases.switch_step(trial.planned_steps)
        if step == 0:
            return None
        early = {key: value for key, value in branch.settings.items() if key not in _LATER_KEYS}
        if trial.phases.average_weights * trial.planned_steps > trial.planned_steps - step:
            early["average_weights"] = str(trial.phases.average_weights)  # the mean begins in the warm-up
        if has_two_schedules(trial.args):  # the warm-up's schedule then ends at the switch
            early["structured_warmup_steps"] = "0"
        zeroed = {"zeroed modules": True} if branch.zeroed else {}
        key = digest([early | zeroed, self.data, trial.reading.fingerprint])
        checkpoint = self.folder / "warm-ups" / f"{key}-seed{seed}" / f"checkpoint-{step}"
        if not run_folder.is_whole(checkpoint):
            warm_up = self._trial(branch._replace(settings=early), seed, checkpoint.parent, overwrite_output_dir=True)
            warm_up.switch.ends_run = True
            warm_up.finish()
        return checkpoint

    def _result(self, name: str, seed: int, key: str) -> Options:
        """What is stored of a branch's run, and its `model` if that is kept. It is trained if either is missing."""
        file, words = self.folder / "branches" / f"{key}.json", "_".join(re.findall(r"\w+", name))
        model = self.folder / "models" / f"{words}-{self.split}-{key}"  # its card has that split's scores
        if not file.exists() or (name in self.kept and not (model / CARD_FILE).exists()):
            print(f"Training {name}, seed {seed}", file=sys.stderr)
            with replacing(file) as draft:
                draft.write_text(json.dumps(self._train(name, seed, model)), encoding="utf-8")
        return json.loads(file.read_bytes()) | {"model": str(model)}

    def _train(self, name: str, seed: int, model: Path) -> Options:
        branch = self.branches[name]
        trial = self._trial(branch, seed, self.scratch)
        seconds = trial.finish(self._warm_up(branch, seed, trial))
        result = {"seconds": seconds, "training": trial.head.options["training"], "answers": self._answers(trial)}
        if name in self.kept:
            for split in (split for split in self.splits if split in ("validation", self.split)):
                trial.evaluate(self.splits[split].rows, metric_key_prefix=split)  # for the card
            trial.args.output_dir = str(model)
            trial.save_model()
            details = {"model_name": f"{self.folder.resolve().name}: {name}", **card_details(self.recipe)}
            trial.create_model_card(**details)
        for other, named in self.task.baselines.items():  # those that decode the same weights in another way
            if named.decoding and branch.zeroed and self.scheme != "plain":
                trial.head.options.update(named.decoding)
                result[f"answers of {other}"] = self._answers(trial)
        return result

    def _answers(self, trial: Trial) -> dict[str, list[tuple[Answer, list[int] | None]]]:
        """For both held-out splits, so that the test is scored later from the very models that were chosen on dev.

        A generator's come with their tokens, which a reward may read.
        """
        found = {split: trial.answers(self.splits[split].rows) for split in _HELD_OUT if split in self.splits}
        return {split: [(one, getattr(one, "ids", None)) for one in answers] for split, answers in found.items()}

    def predictions(self, name: str) -> list[list[Answer]]:
        """A finished branch's texts or tags, for each seed."""
        runs = ((result.get(f"answers of {name}") or result["answers"])[self.split] for result in self.results[name])
        return [[answer if ids is None else Completion(answer, ids) for answer, ids in run] for run in runs]

    def _figures(self) -> Options:
        def points(counts: Counts) -> float:
            return self.task.summary(counts, self.scheme)[self.metric] * self.metrics[self.metric]

        resampled, branches = {}, {}
        for name, results in self.results.items():
            runs = [self.task.scored_rows(run, self.gold, self.scheme) for run in self.predictions(name)]
            resampled[name] = resampled_scores(runs, points)
            branches[name] = {
                "scores": [points(total(run)) for run in runs],
                "seconds_per_step": sum(result["seconds"] for result in results) / len(results),
                "training": results[0]["training"],
                "models": [result["model"] for result in results if name in self.kept],
            }
        for name, branch in branches.items():
            branch["interval"] = paired_interval(resampled[name], resampled[self.baseline])
        return {
            "metric": self.metric,
            "split": self.split,
            "rows": sum(answer is not None for answer in self.gold),
            "seeds": self.seeds,
            "baseline": self.baseline,
            "branches": branches,
        }
