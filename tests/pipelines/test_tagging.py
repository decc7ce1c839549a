import json

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.formats.schemes import illegal_positions, label_inventory, read_spans
from hf_structured.tasks import collator_for
from tests import lookup, tiny

TEXTS = [" ".join(row["tokens"]) for row in tiny.tagged_rows(9)]


@pytest.fixture(scope="module")
def pipe():
    return hs.pipeline("token-classification", lookup.tagger(), tiny.tokenizer())


def random_tagger(**options):
    model = tiny.tagger(**options)
    with torch.no_grad():
        for weight in (*model.crf.parameters(), model.classifier.weight):
            weight.normal_()
    return model


def found(entities):
    return [(entity["entity_group"], entity["word"]) for entity in entities]


def assert_same(first, second):
    assert len(first) == len(second)
    for ours, theirs in zip(first, second, strict=True):
        assert ours == [entry | {"score": pytest.approx(entry["score"], abs=1e-4)} for entry in theirs]


def test_entities_have_the_stock_keys_and_offsets_into_the_users_string(pipe):
    text = "👍🏽 e\u0301 bob\t lee,我rome. ann ann"
    entities = pipe(text)
    assert isinstance(pipe, transformers.Pipeline)
    assert found(entities) == [("PER", "bob\t lee"), ("LOC", "rome"), ("PER", "ann"), ("PER", "ann")]
    assert all(text[entity["start"] : entity["end"]] == entity["word"] for entity in entities)
    assert all(set(entity) == {"entity_group", "score", "word", "start", "end"} for entity in entities)
    assert json.loads(json.dumps(entities)) == entities == pipe(text, aggregation_strategy="simple")
    assert found(pipe(text, ignore_labels=["PER"])) == [("LOC", "rome")]


def test_the_shape_of_the_result_follows_the_input(pipe):
    ann, rome = pipe("ann"), pipe("a rome")
    assert pipe("") == pipe(" \n") == pipe([]) == pipe([], is_split_into_words=True) == pipe("", top_k=2) == []
    assert_same(pipe(["ann", "", "a rome"]), [ann, [], rome])
    assert_same(pipe(("ann",)), [ann])
    assert pipe(["a", "rome"], is_split_into_words=True) == rome
    assert_same(pipe([[], ["a", "rome"]], is_split_into_words=True), [[], rome])
    assert found(pipe(["bob", "lee"], is_split_into_words=True, delimiter="")) == [("PER", "boblee")]


def test_a_stream_is_read_lazily(pipe):
    texts = iter(["ann", "a rome"] * 100)
    assert found(next(pipe((text for text in texts), batch_size=2))) == [("PER", "ann")]
    assert len(list(texts)) > 100
    dataset = transformers.pipelines.pt_utils.KeyDataset([{"text": text} for text in TEXTS], "text")
    assert_same(list(pipe(dataset, batch_size=1)), pipe(TEXTS))


@pytest.mark.parametrize("scheme", ["IOB2", "IOB1", "IO", "IOBES", "BILOU", "BMES"])
def test_batches_give_what_the_model_decodes_for_each_text_alone(scheme):
    model = random_tagger(labels=label_inventory(["LOC", "PER"], scheme), scheme=scheme)
    pipe, texts = hs.pipeline("ner", model, tiny.tokenizer(), batch_size=4), [*TEXTS, " ".join(TEXTS * 4)]
    results = pipe(texts)
    assert_same(results, [pipe(text) for text in texts])
    for text, entities, words in zip(texts, results, pipe(texts, aggregation_strategy="none"), strict=True):
        decoded = model.decode(**collator_for(model, tiny.tokenizer())([{"tokens": text.split()}]))
        tags = [model.labels[tag] for tag in decoded[decoded >= 0]]
        assert [word["entity"] for word in words] == tags and not illegal_positions(tags, scheme)
        assert found(entities) == [(kind, " ".join(text.split()[a:b])) for kind, a, b in read_spans(tags, scheme)]


def test_an_entitys_score_is_the_sum_over_all_taggings_that_hold_it():
    pipe = hs.pipeline("ner", tiny.tagger(), tiny.tokenizer())
    taggings = pipe("ann lee a rome", top_k=1000)
    scores = [tagging["score"] for tagging in taggings]
    assert sum(scores) == pytest.approx(1) and scores[0] == max(scores)
    assert taggings[0]["entities"] == pipe("ann lee a rome")
    for entity in {str(entity): entity for tagging in taggings for entity in tagging["entities"]}.values():
        assert entity["score"] == pytest.approx(sum(t["score"] for t in taggings if entity in t["entities"]))


def test_plain_tags_give_an_entry_for_each_word():
    model = lookup.tagger(["O", "NOUN"], {"ann": "NOUN"})
    entries = hs.pipeline("ner", model, tiny.tokenizer())("ann ann b!")
    assert found(entries) == [("NOUN", "ann"), ("NOUN", "ann"), ("O", "b"), ("O", "!")]
    probability = model(torch.tensor([[8]])).logits.softmax(-1).max().item()
    assert entries[0]["score"] == pytest.approx(probability)


def test_an_entity_that_crosses_windows_stays_whole():
    pipe = hs.pipeline("ner", lookup.tagger(window=8), tiny.tokenizer(opening=True))
    name = "bob" + " lee" * 30
    assert found(pipe(f"a b c {name} d rome")) == [("PER", name), ("LOC", "rome")]


def test_a_stock_tagger_is_constrained_and_left_as_it_was(tmp_path):
    config = tiny.config("bert", id2label=dict(enumerate(tiny.TAGS)))
    stock = transformers.AutoModelForTokenClassification.from_config(config)
    stock.load_state_dict(lookup.tagger().state_dict(), strict=False)
    by_name = hs.pipeline("ner", lookup.saved(stock, tmp_path))
    for pipe in (by_name, hs.pipeline("ner", stock, tiny.tokenizer())):
        tags = [word["entity"] for word in pipe("ann city a lee", aggregation_strategy="none")]
        assert not illegal_positions(tags, "IOB2")  # the argmax is B-PER I-LOC O I-PER
        assert_same(pipe(TEXTS), by_name(TEXTS))
    assert not hasattr(stock, "crf") and not hasattr(stock.config, "structured")
    assert found(hs.pipeline("ner", stock, tiny.tokenizer(), scheme="IOB1")("a lee")) == [("PER", "lee")]


def test_a_saved_crf_is_used_and_never_lost(tmp_path):
    pipe = hs.pipeline("ner", random_tagger(), tiny.tokenizer())
    pipe.save_pretrained(tmp_path)
    assert hs.pipeline("ner", model=tmp_path, device="cpu")(TEXTS) == pipe(TEXTS)
    with pytest.raises(ValueError, match="left its CRF behind"):
        hs.pipeline("ner", transformers.AutoModelForTokenClassification.from_pretrained(tmp_path))
    with pytest.raises(ValueError, match="model for token-classification, not text-classification"):
        hs.pipeline("text-classification", tmp_path)


def test_a_lora_adapter_is_used_loaded_or_saved(tmp_path):
    peft = pytest.importorskip("peft")
    base = lookup.saved(random_tagger(), tmp_path / "base")
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(base)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["value"], init_lora_weights=False))
    pipe = hs.pipeline("ner", model)
    model.save_pretrained(tmp_path / "adapter")
    assert_same(hs.pipeline("ner", tmp_path / "adapter")(TEXTS), pipe(TEXTS))
    assert pipe(TEXTS) != hs.pipeline("ner", base)(TEXTS)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["ann", None], {}, "Input 1: Expected a string, not NoneType"),
        (b"ann", {}, "not bytes"),
        ([["ann"]], {}, "is_split_into_words=True"),
        ("ann", {"is_split_into_words": True}, "a list of strings"),
        ("ann \ud83d", {}, "half a character"),
        ("ann", {"top_k": 0}, "at least 1"),
        ("ann", {"top_k": 1001}, "at most 1000"),
        ("a " * 10_001, {"top_k": 1000}, "Lower top_k"),
        ("ann", {"topk": 2}, "Did you mean 'top_k'"),
        ("ann", {"aggregation_strategy": "simpel"}, "Did you mean 'simple'"),
        (["ann"], {"batch_size": 0}, "batch_size"),
        (["ann", "a " * 1_000_001], {}, "Input 1: .* more than 1,000,000 words"),
        ("a" * 10_000_001, {}, "more than 10,000,000 characters"),
    ],
    ids=lambda value: ascii(value[:3] if isinstance(value, str) else type(value).__name__),
)
def test_bad_input_is_refused_before_the_model_runs(pipe, inputs, options, message, monkeypatch):
    monkeypatch.setattr(pipe, "_forward", None)
    with pytest.raises(ValueError, match=message):
        pipe(inputs, **options)


def test_mistakes_in_building_a_pipeline_are_named(tmp_path):
    model = tiny.tagger()
    model.save_pretrained(tmp_path)
    for arguments, options, message in [
        (("nerr", model), {}, "Did you mean 'ner'"),
        (("ner", model), {}, "Give its tokenizer"),
        (("ner", tmp_path), {}, "holds no tokenizer"),
        (("seq2seq", model), {}, "for token-classification, not seq2seq"),
        (("ner", model), {"window": 16}, "already loaded"),
        (("ner", model.bert), {}, "needs a BertForTokenClassification"),
        (("ner", model), {"device": "gpu"}, "Cannot use the device"),
    ]:
        with pytest.raises(ValueError, match=message):
            hs.pipeline(*arguments, **options)
    with pytest.raises(FileNotFoundError, match="no model folder"):
        hs.pipeline("ner", str(tmp_path / "typo"))
