"""A tiny saved model and synthetic files for each task."""

import json

import transformers

from tests import tiny


def base_model(folder, kind):
    auto = transformers.AutoModel if kind == "bert" else transformers.AutoModelForSeq2SeqLM
    auto = transformers.AutoModelForCausalLM if kind in ("gpt2", "llama") else auto
    transformers.set_seed(0)
    auto.from_config(tiny.config(kind, max_position_embeddings=512)).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def write_columns(path, rows):
    blocks = ("".join(f"{word}\t{tag}\n" for word, tag in zip(row["tokens"], row["tags"], strict=True)) for row in rows)
    path.write_text("\n".join(blocks))
    return path


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_aligned(source, target, rows):
    source.write_text("".join(row["source"] + "\n" for row in rows))
    target.write_text("".join(row["references"][0] + "\n" for row in rows))


def flags(**settings):
    return [f"--{key}={value}" for key, value in settings.items() if value is not None]


QUICK = {"max_steps": 4, "use_cpu": True, "disable_tqdm": True, "report_to": "none"}


def tagging_settings(folder):
    return QUICK | {
        "task": "token-classification",
        "model_name_or_path": base_model(folder / "bert", "bert"),
        "train_file": write_columns(folder / "train.conll", tiny.tagged_rows(32)),
        "validation_file": write_columns(folder / "dev.conll", tiny.tagged_rows(12, seed=1)),
        "output_dir": folder / "out",
    }
