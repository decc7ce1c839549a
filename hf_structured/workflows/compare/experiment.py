"""A comparison's branches: which to train, from which warm-up, and their scores."""

import json
import re
import statistics
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ... import __version__
from ...formats.io.staging import replacing
from ...formats.references import Completion
from ...hub.cards import CARD_FILE
from ...messages import check_known
from ...models.head import Options
from ...spaces.context import Traits
from ...tasks import TASKS
from ...tasks.base import Answer, Baseline
from ...tasks.counts import Counts, total
from ...training.branches import BranchTrainer
from ...training.plan.defaults import AUTO, auto_settings
from ...training.plan.schedule import has_two_schedules
from ...training.run import fingerprints, run_folder
from ..quiet import quiet_transformers
from ..recipes.recipe import Recipe
from ..recipes.settings import digest, typed, with_recipe
from ..train import UNATTENDED, build_trainer, card_details
from . import bootstrap
from .report import write_report

BASELINE = "mle"
_HELD_OUT = ("validation", "test")
_NO_DROPOUT = {"mle_no_dropout": Baseline({"objective": "mle", "structured_dropout": "false"})}
_ZEROED = "zeroed modules"  # marks a baseline's settings, and is no key of a recipe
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
    "baseline": BASELINE,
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


def _recipe(branch: Options) -> Recipe:
    return Recipe.from_settings({key: value for key, value in branch.items() if key != _ZEROED})


class Comparison:
    """Finished warm-ups and branches are kept under the digest of their settings, so none is trained twice."""

    def __init__(self, settings: Options) -> None:
        options = settings.get("compare") or {}
        if not isinstance(options, dict):
            raise ValueError("compare holds keys of its own, as in --compare.seeds 1,2")
        check_known("key of compare:", options, _DEFAULTS)
        options = _DEFAULTS | options
        self.shared = {key: value for key, value in settings.items() if key not in _IDLE_KEYS}
        self.recipe = Recipe.from_settings(self.shared | {"card": settings.get("card", {})})
        self.task = self.recipe.task
        has_auto = AUTO in str(options["branches"]) or settings.get("objective") == AUTO
        switch = auto_settings(self.task.auto_class.heads[0].presets)["mle_steps"] if has_auto else 0.5
        self.shared.setdefault("mle_steps", str(switch))
        if "output_dir" not in settings:
            raise ValueError("compare needs output_dir")
        self.folder = Path(settings["output_dir"])
        self.recipe.check_inputs(self.folder)
        self._bases: dict[str, str | None] = {}
        seeds = typed("compare.seeds", options["seeds"], list[str])
        self.seeds = list(dict.fromkeys(typed("compare.seeds", seed, int) for seed in seeds))
        self.branches = self._branches(options["branches"])
        self.baseline = typed("compare.baseline", options["baseline"], str)
        self.kept = typed("compare.keep", options["keep"], list[str] | None) or []
        check_known("branch of this comparison:", [self.baseline, *self.kept], self.branches)
        for name, named in self.task.baselines.items():
            if named.decoding and name in self.kept:
                raise ValueError(f"{name} has another branch's weights. Keep that, and load it with {named.decoding}.")
        self.split = options["split"]
        self.splits = self.recipe.load_splits()
        if self.split not in _HELD_OUT:
            raise ValueError(f"compare.split must be validation or test, not {self.split!r}")
        if self.split not in self.splits:
            raise ValueError(f"compare scores the {self.split} data, and there is none. Give {self.split}_file.")
        self.data = digest({split: corpus.rows for split, corpus in self.splits.items()})
        self._surveys: dict[str, dict[str, Traits]] = {}
        self.scheme = "plain" if self.splits[self.split].scheme in (None, "plain") else "IOB2"
        fitting = self.task.compared_metrics(self.scheme)
        if all(answer is None for answer in self.task.gold_answers(self.splits[self.split])):
            raise ValueError(f"There is nothing to score: every {self.split} row is only partly labelled.")
        self.metric = options["metric"] or next(iter(fitting))
        check_known("compare.metric for this data:", [self.metric], fitting)

    def _branches(self, given: object) -> dict[str, Options]:
        if not isinstance(given, dict):
            given = dict.fromkeys(typed("compare.branches", given, list[str]), "")
        plain = {key: value for key, value in self.shared.items() if key not in _OBJECTIVE_KEYS}
        branches = {}
        for name, own in ({BASELINE: ""} | given).items():
            named = (_NO_DROPOUT | self.task.baselines).get(name)
            nouns = [task.noun for task in TASKS.values() if name in task.baselines]
            if nouns and not named:
                raise ValueError(f"The branch {name} is for {nouns[0]}s")
            own = {} if typed(name, own, Any) is None else own  # blank, null and ~ alike
            if not isinstance(own, dict):
                raise ValueError(f"The branch {name} must hold recipe keys or nothing, not {own!r}")
            # The recipe's objective settings belong to the recipe's objective.
            base = self.shared if name == self.shared.get("objective") else plain
            branches[name] = base | (named.settings if named else {"objective": name}) | own
            recipe = Recipe.from_settings(branches[name])
            if named and named.zeroed:
                branches[name][_ZEROED] = True
            if (recipe.task.name, recipe.sources) != (self.task.name, self.recipe.sources):
                raise ValueError(f"The branch {name} changes the task or the data, which all branches must share")
        return branches

    def _trainer(self, settings: Options, seed: int, folder: Path | str) -> BranchTrainer:
        recipe = _recipe(settings)
        options = recipe.training_options | UNATTENDED | {"seed": seed, "output_dir": str(folder)}
        surveys = self._surveys.setdefault(digest([recipe.model_name_or_path, recipe.model_options]), {})
        make = partial(BranchTrainer, surveys=surveys)
        trainer = build_trainer(replace(recipe, training_options=options), self.splits, make)
        trainer.eval_dataset = None  # only the end of each branch is scored
        for name in trainer.head.own_modules if _ZEROED in settings else ():
            for parameter in getattr(trainer.head, name).parameters():
                parameter.detach().zero_()
        if trainer.args.world_size > 1:
            raise ValueError("compare runs in one process. To use several devices, give each its own seeds.")
        return trainer

    def _warm_up(self, settings: Options, seed: int, trainer: BranchTrainer) -> Path | None:
        """The checkpoint at the switch, shared by all branches that differ only after it."""
        step = trainer.phases.switch_step(trainer.planned_steps)
        if step == 0:
            return None
        early = {key: value for key, value in settings.items() if key not in _LATER_KEYS}
        if trainer.phases.average_weights * trainer.planned_steps > trainer.planned_steps - step:
            early["average_weights"] = str(trainer.phases.average_weights)  # the mean begins in the warm-up
        if has_two_schedules(trainer.args):  # the warm-up's schedule then ends at the switch
            early["structured_warmup_steps"] = "0"
        folder = self.folder / "warm-ups" / f"{digest([early, self.data])}-seed{seed}"
        checkpoint = folder / f"checkpoint-{step}"
        if not run_folder.is_whole(checkpoint):
            self._trainer(early | {"overwrite_output_dir": "true"}, seed, folder).warm_up()
        return checkpoint

    def _result_file(self, settings: Options, seed: int) -> Path:
        presets = [head.presets for head in self.task.auto_class.heads]
        key = digest([settings, self.data, __version__, presets])
        return self.folder / "branches" / f"{key}-seed{seed}.json"

    def _model_folder(self, name: str, seed: int) -> Path | None:
        if name not in self.kept:
            return None
        words = re.findall(r"\w+", name)
        key = self._result_file(self.branches[name], seed).stem
        return self.folder / "models" / f"{'_'.join(words)}-{self.split}-{key}"  # its card has that split's scores

    def _base(self, name: str) -> str | None:
        """The fingerprint of a branch's base model, which the digest of its settings knows only by name."""
        if self._bases.get(name) is None:
            recipe = _recipe(self.branches[name])
            self._bases[name] = fingerprints.of_model(recipe.model_name_or_path or "", **recipe.hub_options)
        return self._bases[name]

    def _is_done(self, name: str, seed: int) -> bool:
        model, file = self._model_folder(name, seed), self._result_file(self.branches[name], seed)
        if not file.exists():
            return False
        then = json.loads(file.read_bytes()).get("base model")
        if then and self._base(name) not in (None, then):
            raise ValueError(
                f"The comparison in {self.folder} cannot go on: since it trained {name}, there is a change in the "
                "base model. Undo it, or choose another output_dir."
            )
        return not model or (model / CARD_FILE).exists()

    def _answers(self, trainer: BranchTrainer) -> dict[str, dict[str, list[Answer]]]:
        """For both held-out splits, so that the test is scored later from the very models that were chosen on dev."""
        found = {}
        for split in (split for split in _HELD_OUT if split in self.splits):
            answers = trainer.decoded(self.splits[split].rows, split, for_card=split in ("validation", self.split))
            found[split] = {"predictions": answers}
            if all(isinstance(answer, Completion) for answer in answers):  # a reward may read their tokens
                found[split]["ids"] = [answer.ids for answer in answers]
        return found

    def _train(self, name: str, seed: int, scratch: str) -> None:
        settings, model = self.branches[name], self._model_folder(name, seed)
        trainer = self._trainer(settings, seed, scratch)
        seconds = trainer.finish(self._warm_up(settings, seed, trainer))
        result = {
            "training": trainer.head.options["training"],
            "seconds_per_step": seconds,
            "base model": self._base(name),
            "answers": self._answers(trainer),
        }
        if model:
            trainer.args.output_dir = str(model)
            trainer.save_model()
            details = {"model_name": f"{self.folder.resolve().name}: {name}", **card_details(self.recipe)}
            trainer.create_model_card(**details)
        for other, named in self.task.baselines.items():
            if named.decoding and _ZEROED in settings and self.scheme != "plain":
                trainer.head.options.update(named.decoding)
                result[f"answers of {other}"] = self._answers(trainer)
        file = self._result_file(settings, seed)
        file.parent.mkdir(exist_ok=True)
        with replacing(file) as draft:
            draft.write_text(json.dumps(result), encoding="utf-8")

    def run(self) -> Options:
        """Train what is missing, and return the figures."""
        self.folder.mkdir(parents=True, exist_ok=True)
        jobs = [(name, seed) for seed in self.seeds for name in self.branches]
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            missing = {digest(self.branches[name]): name for name, seed in jobs if not self._is_done(name, seed)}
            for name in list(missing.values())[1:]:  # refuse a bad branch now, not after the others have trained
                self._trainer(self.branches[name], self.seeds[0], scratch)
            for name, seed in jobs:
                if not self._is_done(name, seed):
                    print(f"Training {name}, seed {seed}", file=sys.stderr)
                    self._train(name, seed, scratch)
        return self._figures()

    def _results(self, name: str) -> list[Options]:
        return [json.loads(self._result_file(self.branches[name], seed).read_bytes()) for seed in self.seeds]

    def predictions(self, name: str) -> list[list[Answer]]:
        """A finished branch's texts or tags, for each seed."""
        answers = (result.get(f"answers of {name}") or result["answers"] for result in self._results(name))
        runs = (by_split[self.split] for by_split in answers)
        return [
            list(map(Completion, run["predictions"], run["ids"])) if "ids" in run else run["predictions"]
            for run in runs
        ]

    def _figures(self) -> Options:
        task, gold = self.task, self.task.gold_answers(self.splits[self.split])

        def points(counts: Counts) -> float:
            return task.summary(counts, self.scheme)[self.metric] * task.compared_metrics(self.scheme)[self.metric]

        rows = {n: [task.scored_rows(run, gold, self.scheme) for run in self.predictions(n)] for n in self.branches}
        resampled = {name: bootstrap.resampled_scores(runs, points) for name, runs in rows.items()}
        branches = {}
        for name in self.branches:
            results = self._results(name)
            branches[name] = {
                "scores": [points(total(run)) for run in rows[name]],
                "interval": bootstrap.paired_interval(resampled[name], resampled[self.baseline]),
                "seconds_per_step": statistics.fmean(result["seconds_per_step"] for result in results),
                "training": results[0]["training"],
                "models": [str(self._model_folder(name, seed)) for seed in self.seeds if name in self.kept],
            }
        return {
            "metric": self.metric,
            "split": self.split,
            "rows": len(rows[BASELINE][0]),
            "seeds": self.seeds,
            "baseline": self.baseline,
            "branches": branches,
        }
