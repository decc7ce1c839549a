import copy
import json

import pytest
import torch
import transformers

import hf_structured as hs
from tests import tiny
from tests.hub.common import auto_class, behaviour, read_card, run_command, save_backbone, trainer, warnings_logged

peft = pytest.importorskip("peft")
Tagger = hs.AutoStructuredModelForTokenClassification
BIOES = ["O", *(f"{prefix}-{kind}" for kind in ("LOC", "PER") for prefix in "BIES")]
TASK_TYPES = {"token-classification": "TOKEN_CLS", "seq2seq": "SEQ_2_SEQ_LM", "text-classification": "SEQ_CLS"}
TASK_TYPES["span-classification"] = "TOKEN_CLS"


def on_stock_base(head, folder):
    """One of the tiny heads over a saved backbone, with options that are not the defaults."""
    like = tiny.HEADS[head][0]()
    options = {key: like.options[key] for key in like.defaults}
    options |= {
        "token-classification": {"id2label": BIOES, "scheme": "BIOES", "window": 32},
        "span-classification": {"id2label": tiny.SPAN_LABELS, "max_width": 3},
        "seq2seq": {"source_prefix": "a "},
        "text-classification": {"id2label": tiny.CLASSES},
    }[like.task]
    return auto_class(like).from_pretrained(save_backbone(folder, like.config.model_type), **options)


def assert_alike(model, expected, rows):
    loss, outputs = behaviour(model, rows)
    assert loss == pytest.approx(expected[0], rel=1e-4)
    assert outputs == expected[1]


@pytest.fixture
def adapter(tmp_path):
    peft.get_peft_model(on_stock_base("tagger", tmp_path / "base"), peft.LoraConfig()).save_pretrained(
        tmp_path / "lora"
    )
    return tmp_path / "lora"


@pytest.mark.parametrize("style", ["plain", "task_type", pytest.param("all-linear", marks=pytest.mark.slow)])
@pytest.mark.parametrize("head", tiny.HEADS)
def test_lora_trains_through_the_switch_saves_reloads_and_merges(head, style, tmp_path):
    base, rows = on_stock_base(head, tmp_path / "base"), tiny.HEADS[head][1]
    before = copy.deepcopy(base)
    settings = {"task_type": {"task_type": TASK_TYPES[base.task]}, "all-linear": {"target_modules": "all-linear"}}
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, **settings.get(style, {})))
    run = trainer(tmp_path / "out", model, rows, per_device_train_batch_size=4)
    run.train()
    run.save_model()
    assert [entry["phase"] for entry in run.state.log_history if "phase" in entry] == [0, 0, 1, 1]
    assert not (tmp_path / "out/model.safetensors").exists()
    expected = behaviour(model, rows(4))

    torch.manual_seed(1)  # any layer that the adapter lacks is now drawn differently
    with warnings_logged() as messages:
        loaded = auto_class(base).from_pretrained(tmp_path / "out")
    assert messages == []
    assert (loaded.options, loaded.labels) == (base.options, base.labels)
    assert behaviour(loaded, rows(4)) == expected

    loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = auto_class(base).from_pretrained(tmp_path / "merged")
    assert_alike(merged, expected, rows(4))
    moved = {name for name, value in merged.named_parameters() if not torch.equal(value, before.get_parameter(name))}
    for module in (*base.own_modules, *(["classifier"] if base.task != "seq2seq" else [])):
        assert any(name.startswith(f"{module}.") for name in moved)
    assert not any("norm" in name.lower() for name in moved if not name.startswith(base.own_modules))


def test_layers_that_the_base_lacks_travel_with_the_adapter(tmp_path):
    transformers.AutoModel.from_config(tiny.config("bert"), add_pooling_layer=False).save_pretrained(tmp_path / "base")
    auto = hs.AutoStructuredModelForSequenceClassification
    model = peft.get_peft_model(auto.from_pretrained(tmp_path / "base", id2label=tiny.CLASSES), peft.LoraConfig())
    model.save_pretrained(tmp_path / "lora")
    rows = tiny.labelled_rows(4)
    assert behaviour(auto.from_pretrained(tmp_path / "lora"), rows) == behaviour(model, rows)


def test_a_resumed_lora_run_ends_as_the_unbroken_one(tmp_path):
    ends = []
    for folder, checkpoint in (("whole", None), ("resumed", str(tmp_path / "whole/checkpoint-2"))):
        model = peft.get_peft_model(on_stock_base("tagger", tmp_path / "base"), peft.LoraConfig())
        trainer(tmp_path / folder, model, save_strategy="steps", save_steps=2).train(checkpoint)
        ends.append(behaviour(model, tiny.tagged_rows(4)))
    assert ends[0] == ends[1] == behaviour(Tagger.from_pretrained(tmp_path / "whole/checkpoint-4"), tiny.tagged_rows(4))


def test_one_lora_config_serves_two_models(tmp_path):
    config = peft.LoraConfig()
    first, _ = (peft.get_peft_model(tiny.tagger(labels=labels), config) for labels in (BIOES, tiny.TAGS))
    first.save_pretrained(tmp_path)
    assert list(json.loads((tmp_path / "structured_config.json").read_text())["id2label"].values()) == BIOES
    with pytest.raises(ValueError, match="never saved"):
        Tagger.from_pretrained(tmp_path)


def test_the_adapter_of_a_stock_tagger_is_merged(tmp_path):
    stock = transformers.AutoModelForTokenClassification.from_pretrained(save_backbone(tmp_path / "base"), num_labels=5)
    stock = peft.get_peft_model(stock, peft.LoraConfig(task_type="TOKEN_CLS", init_lora_weights=False)).eval()
    stock.save_pretrained(tmp_path / "lora")
    model, ids = Tagger.from_pretrained(tmp_path / "lora", id2label=tiny.TAGS), torch.tensor([[4, 8, 9]])
    torch.testing.assert_close(model(input_ids=ids).logits, stock(input_ids=ids).logits)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_adapter_mistakes_are_named(adapter):
    with pytest.raises(ValueError, match="tied to its task"):
        Tagger.from_pretrained(adapter, id2label=BIOES[::-1])
    with pytest.raises(ValueError, match="tied to its task"):
        hs.AutoStructuredModelForSequenceClassification.from_pretrained(adapter)
    Tagger.from_pretrained(adapter).merge_and_unload().save_pretrained(adapter)
    with pytest.raises(ValueError, match="both an adapter and a full model"):
        Tagger.from_pretrained(adapter)
    (adapter.parent / "base").rename(adapter.parent / "moved")
    with pytest.raises(ValueError, match="Set base_model_name_or_path"):
        Tagger.from_pretrained(adapter)


def test_an_adapter_cannot_name_a_module_to_import(adapter):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"megatron_config": {"a": 1}, "megatron_core": "absent"}))
    with pytest.raises(ValueError, match="never does"):
        Tagger.from_pretrained(adapter)


def test_an_adapter_and_a_full_model_overwrite_each_other_but_never_the_base(adapter):
    base = adapter.parent / "base"
    trainer(adapter, tiny.tagger(), overwrite_output_dir=True).save_model()
    assert not isinstance(Tagger.from_pretrained(adapter), peft.PeftModel)
    model = peft.get_peft_model(Tagger.from_pretrained(base, id2label=tiny.TAGS), peft.LoraConfig())
    trainer(adapter, model, overwrite_output_dir=True).save_model()
    assert isinstance(Tagger.from_pretrained(adapter), peft.PeftModel)
    with pytest.raises(ValueError, match="base model"):
        trainer(base, model, overwrite_output_dir=True)


def test_adapters_that_would_train_wrongly_are_refused(tmp_path):
    model = peft.get_peft_model(tiny.tagger(), peft.LoraConfig())
    model.add_adapter("second", peft.LoraConfig())
    model.set_adapter("second")
    with pytest.raises(ValueError, match="CRF frozen"):
        trainer(tmp_path, model)
    model = peft.get_peft_model(tiny.tagger(), peft.PromptTuningConfig(task_type="TOKEN_CLS", num_virtual_tokens=2))
    with pytest.raises(ValueError, match="prompt or prefix"):
        trainer(tmp_path, model)


def test_a_recipe_trains_an_adapter_and_trains_it_further(tmp_path, capsys):
    base = save_backbone(tmp_path / "base", "distilbert")  # PEFT has no default layers for it
    assert run_command(tmp_path, base, "--lora", "{r: 4}") == 0
    first = Tagger.from_pretrained(tmp_path / "out")
    assert first.peft_config["default"].r == 4 and first.crf.transitions.count_nonzero()
    assert "| adapter rank | 4 |" in read_card(tmp_path / "out") and str(tmp_path) not in read_card(tmp_path / "out")

    assert run_command(tmp_path, tmp_path / "out", "--output_dir", tmp_path / "more") == 0
    assert not torch.equal(Tagger.from_pretrained(tmp_path / "more").crf.transitions, first.crf.transitions)

    assert run_command(tmp_path, base, "--lora.lora_alhpa", 4, "--output_dir", tmp_path / "typo") == 1
    assert "lora_alpha" in capsys.readouterr().err
