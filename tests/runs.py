"""Short training runs on the tiny heads, and comparisons of their weights."""

import atexit
import gc
from importlib import import_module

import torch
from transformers import TrainerCallback

import hf_structured as hs
from tests import tiny

import_module("hf_structured.training.trainer")
gc.freeze()  # each `train()` collects garbage, which with Transformers loaded takes longer than a tiny run
atexit.register(gc.unfreeze)

HEADS = {name: tiny.HEADS[name] for name in ("tagger", "decoder", "classifier", "chart")}
HEADS["one_pass"] = (tiny.one_pass, tiny.repair_rows)
HEADS["causal"] = (tiny.causal, tiny.prompt_rows)
PLAIN_SGD = {"optim": "sgd", "learning_rate": 0.05, "crf_learning_rate": 0.2, "max_grad_norm": 0.0}


def trainer_for(folder, head="tagger", model=None, rows=10, validation=None, extras=None, **settings):
    """`rows` and `validation` are data sets or numbers of toy rows. `extras` go to the trainer."""
    make_model, make_rows = HEADS[head]
    extras = dict(extras or {})
    return extras.pop("cls", hs.StructuredTrainer)(
        model or make_model(),
        tiny.arguments(folder, **{"per_device_train_batch_size": 4, "dataloader_pin_memory": False, **settings}),
        train_dataset=make_rows(rows) if isinstance(rows, int) else rows,
        eval_dataset=make_rows(validation, seed=1) if isinstance(validation, int) else validation,
        processing_class=tiny.tokenizer(),
        **extras,
    )


def trained(*args, resume=None, **kwargs):
    trainer = trainer_for(*args, **kwargs)
    trainer.train(resume)
    return trainer


def with_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.1
    return model


def weights(model):
    """All weights as one vector, gathered if they are sharded."""
    model.state_dict()  # under FSDP, undoes what an evaluation left gathered
    parts = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([part.detach().flatten() for part in parts])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def checkpoint_steps(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*"))


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class After(TrainerCallback):
    """Calls `action(model)` after the update of `step`."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, model, **kwargs):
        if state.global_step == self.step:
            with torch.no_grad():
                self.action(model)
