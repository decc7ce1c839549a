"""One rule, which holds no word and never sees the gold, splits raw text for training, scoring and prediction."""

import json
import unicodedata

import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import hf_structured as hs
from tests import lookup, tiny

TASKS = ["token-classification", "span-classification"]
# Each is a text with a place for a name and for a town, and some of each.
LANGUAGES = {
    "korean": ("{}이 {}에 걸어갔다.", ["한가람", "도윤슬"], ["물빛골", "솔내리"]),
    "german": ("{}s {}reise", ["Uwe", "Pia"], ["Kö", "Lax"]),
    "turkish": ("{}nin {}da evi", ["Zü", "Şo"], ["Kars", "Muş"]),
    "hyphens": ("ex-{} {}-based", ["Jo-Wu", "Al-Vi"], ["Ur", "Kim"]),
    "chinese": ("{}去{}了", ["柳白", "青禾"], ["鹭湖", "石湾镇"]),
    "thai": ("{}ไป{}", ["มานี", "ชูใจ"], ["ตาก", "เลย"]),
    "hashtags": ("#go{} #visit{}", ["Uwe", "Pia"], ["Kö", "Lax"]),
}


def annotated(pattern, names, towns):
    texts = ((pattern.format(name, town), {"PER": name, "LOC": town}) for name in names for town in towns)
    return [
        {"text": text, "label": [[text.index(part), text.index(part) + len(part), k] for k, part in parts.items()]}
        for text, parts in texts
    ]


def saved(rows, file):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def backbone(folder, text):
    """A tiny BERT whose word pieces are the text's characters."""
    letters = sorted({*text, *"0ab"})
    vocabulary = ["[PAD]", "[UNK]", *letters, *(f"##{letter}" for letter in letters)]
    backend = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(vocabulary)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]")
    transformers.set_seed(0)
    transformers.BertModel(tiny.config("bert", vocab_size=len(vocabulary))).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def train(task, rows, tmp_path, **settings):
    file, out = saved(rows, tmp_path / "rows.jsonl"), str(tmp_path / "out")
    start = backbone(tmp_path / "start", json.dumps(rows, ensure_ascii=False))
    settings = {"max_steps": 50, "learning_rate": 1e-2, "objective": "mle", "use_cpu": True, **settings}
    settings |= {"eval_strategy": "no", "save_strategy": "no", "train_file": file, "validation_file": file}
    return hs.train(task=task, model_name_or_path=start, output_dir=out, **settings), out, file


def found(pipe, text):
    return sorted([entity["start"], entity["end"], entity["entity_group"]] for entity in pipe(text))


def words_of(folder, text):
    return [word["word"] for word in hs.pipeline("ner", folder)(text, aggregation_strategy="none")]


@pytest.mark.parametrize(("task", "language"), [*((TASKS[0], name) for name in LANGUAGES), (TASKS[1], "korean")])
def test_the_reported_score_holds_on_raw_text(task, language, tmp_path):
    scores, out, file = train(task, rows := annotated(*LANGUAGES[language]), tmp_path)
    pipe = hs.pipeline(task, out)
    assert [found(pipe, row["text"]) for row in rows] == [row["label"] for row in rows]
    assert scores["eval_f1"] == hs.evaluate(out, file)["f1"] == 1
    if language == "korean":
        assert len(pipe(unicodedata.normalize("NFD", rows[0]["text"]))) == 2
        hs.predict(out, file, tmp_path / "once.jsonl")
        first, again = (hs.predict(out, given)[0]["entities"] for given in (file, tmp_path / "once.jsonl"))
        assert first == again
        assert hs.evaluate(out, file, train_file=file)["f1"] == 1


@pytest.mark.parametrize("task", TASKS)
def test_a_trainer_splits_loaded_rows_as_its_pipeline_will(task, tmp_path):
    rows = annotated(*LANGUAGES["korean"])
    load, auto = (hs.load_tagged, hs.AutoStructuredModelForTokenClassification)
    if task == TASKS[1]:
        load, auto = hs.load_spans, hs.AutoStructuredModelForSpanClassification
    data = load(saved(rows, tmp_path / "rows.jsonl"))
    start = backbone(tmp_path / "start", json.dumps(rows, ensure_ascii=False))
    model = auto.from_pretrained(start, id2label=tiny.TAGS if task == TASKS[0] else tiny.SPAN_LABELS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    args = tiny.arguments(tmp_path, max_steps=50, learning_rate=1e-2, objective="mle")
    trainer = hs.StructuredTrainer(model, args, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    pipe = hs.pipeline(task, model, tokenizer)
    assert [found(pipe, row["text"]) for row in rows] == [row["label"] for row in rows]
    assert trainer.evaluate(data)["eval_f1"] == 1
    stray = load(saved([{"text": "한가람이 ab", "label": [[0, 3, "PER"], [5, 6, "LOC"]]}], tmp_path / "stray.jsonl"))
    assert trainer.evaluate(stray)["eval_recall"] == 0.5


@pytest.mark.parametrize("task", TASKS)
def test_a_stray_offset_counts_as_missed_and_leaves_words_whole(task, tmp_path, caplog):
    rows = annotated("{} saw {}", ["Uwe", "Pia"], ["Kö", "Lax"])
    stray = {"text": "Uwe saw Lax", "label": [[0, 3, "PER"], [8, 10, "LOC"]]}
    scores, out, file = train(task, [*rows, stray], tmp_path)
    assert "inside one of the model's words: 1, which count as missed (row 4)" in caplog.text
    assert found(hs.pipeline(task, out), stray["text"]) == [[0, 3, "PER"], [8, 11, "LOC"]]
    again = hs.evaluate(out, file)
    assert scores["eval_recall"] == scores["eval_precision"] == again["recall"] == again["precision"] == 0.9
    assert again.get("exact_match", 0.8) == 0.8


def test_a_rule_that_the_user_names_stays_and_scores_honestly(tmp_path):
    scores, out, file = train(TASKS[0], annotated(*LANGUAGES["korean"]), tmp_path, word_splitting="spaces", max_steps=9)
    assert scores["eval_f1"] == hs.evaluate(out, file)["f1"] == 0


def test_chinese_words_teach_a_model_that_reads_raw_text_by_character(tmp_path):
    pattern, names, towns = LANGUAGES["chinese"]
    rows = [{"tokens": [n, "去", t, "了"], "tags": ["B-PER", "O", "B-LOC", "O"]} for n in names for t in towns]
    scores, out, _ = train(TASKS[0], rows, tmp_path)
    pipe, raw = hs.pipeline("ner", out), annotated(pattern, names, towns)
    assert [found(pipe, row["text"]) for row in raw] == [row["label"] for row in raw] and scores["eval_f1"] == 1
    assert "鹭湖" not in json.dumps(json.loads((tmp_path / "out/config.json").read_text()), ensure_ascii=False)


def trained_on(words, model, folder):
    rows = [{"tokens": words, "tags": ["O"] * len(words)}] * 30
    hs.StructuredTrainer(model, tiny.arguments(folder), train_dataset=rows, processing_class=tiny.tokenizer())
    lookup.saved(model, folder)
    return json.dumps(json.loads((folder / "config.json").read_text()), ensure_ascii=False)


def test_no_word_of_the_data_is_saved(tmp_path):
    words = ["Mr.", "Zyx.", "Qwo'", "王小明", "Jr.", "l'", "eau", "Vex+", "approx."]
    config = trained_on(words, tiny.tagger(), tmp_path)
    assert not [word for word in words if word in config]
    assert words_of(str(tmp_path), "Mrs. Lee, qu'il") == ["Mrs.", "Lee", ",", "qu'", "il"]


def test_a_saved_list_of_words_splits_until_the_model_trains_again(tmp_path):
    model = tiny.tagger(word_splitting={"joints": "0.0", "clitics": False, "links": False, "words": "Zyx. 王小明"})
    assert words_of(lookup.saved(model, tmp_path / "listed"), "Zyx. 王小明") == ["Zyx.", "王小明"]
    assert "Zyx" not in trained_on(["ann"], model, tmp_path / "words")
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(tmp_path / "listed")
    hs.StructuredTrainer(model, tiny.arguments(tmp_path), train_dataset=[{"input_ids": [4], "labels": [0]}])
    assert "Zyx" not in model.config.to_json_string()


def test_a_corpus_with_a_syllable_on_each_line_is_read_so(tmp_path):
    trained_on([*"한가람이걸어갔다"], tiny.tagger(), tmp_path)
    assert words_of(str(tmp_path), "솔내리에 Rome") == [*"솔내리에", "Rome"]


def test_a_stray_variation_selector_is_no_word(tmp_path):
    assert words_of(lookup.saved(tiny.tagger(), tmp_path), "rome ☀ \ufe0f ann ☀\ufe0f") == [
        "rome",
        "☀",
        "ann",
        "☀\ufe0f",
    ]


def test_compare_and_the_folds_of_audit_read_the_models_words(tmp_path):
    rows = annotated(*LANGUAGES["korean"])
    _, out, file = train(TASKS[0], rows, tmp_path)
    slip = rows[0] | {"label": [[0, 3, "LOC"], [5, 8, "LOC"]], "text": rows[0]["text"] + "."}
    worst = hs.audit(out, saved([*rows, slip], tmp_path / "slip.jsonl"), folds=5)[0]
    assert [(span["label"], span["end"]) for span in worst["suggested"]] == [("PER", 3)]
    settings = {"task": "ner", "model_name_or_path": out, "train_file": file, "validation_file": file, "max_steps": 2}
    plan = {"branches": {"a": {"objective": "mle"}, "b": {"objective": "hinge"}}, "seeds": [0], "split": "validation"}
    figures = hs.compare(**settings, output_dir=str(tmp_path / "compared"), use_cpu=True, compare=plan)
    assert [figures["branches"][name]["scores"] for name in "ab"] == [[100], [100]]
