"""Rows as people have them, made into a decoder-only model's prompts and completions."""

import datasets
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import hf_structured as hs
from hf_structured.spaces.context import Context
from hf_structured.tasks import collator_for
from tests import tiny

CHATML = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\n{{ turn.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
TEXTS = ["the sky is blue", "the answer is yes", "user assistant\nthe sea is blue", "=Useran:A"] * 4
CHAT = [{"role": role, "content": text} for role, text in [("user", "sky"), ("assistant", "blue")] * 2]


def tokenizer(kind="bytes", template=None):
    """As GPT-2's, with no pad token; or as Llama 2's, which opens a text with a token and a space."""
    backend, special = Tokenizer(models.BPE()), ["<s>", "</s>", "<|start|>", "<|end|>"]
    if kind == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    else:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(prepend_scheme="never"), decoders.Metaspace()
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    backend.train_from_iterator(TEXTS, trainers.BpeTrainer(special_tokens=special, show_progress=False))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def model(**options):
    return tiny.causal(vocab_size=80, pad_token_id=None, **options)


def sides(row, words, **options):
    """The prompt's and the completion's text, markers included."""
    features = collator_for(model(**options), words).features(row)
    ids, count = features["input_ids"], features["labels"].count(-100)
    assert features["labels"][count:] == ids[count:]
    return tuple("".join(words.convert_ids_to_tokens(part)).translate(SPACES) for part in (ids[:count], ids[count:]))


SPACES = str.maketrans("Ġ▁Ċ", "  \n")


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_prompt_has_the_tokens_that_it_has_alone_wherever_it_ends(kind):
    words, text = tokenizer(kind), "the answer is yes"
    collator = collator_for(model(), words)
    for cut in range(1, len(text)):
        row = {"prompt": text[:cut], "completion": text[cut:]}
        features, alone = collator.features(row), words(text[:cut])["input_ids"]
        assert features["input_ids"][: len(alone)] == alone and features["labels"].count(-100) == len(alone)
        assert sides(row, words)[1] == text[cut:] + "</s>"
    whole = collator.features({"prompt": "the answer is", "completion": " yes"})
    assert whole["input_ids"] == [*words(text)["input_ids"], words.eos_token_id]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT[:2]},
        {"prompt": CHAT[:1], "completion": CHAT[1:2]},
        {"source": "sky", "references": ["blue"]},
        {"instruction": "sky", "input": "", "output": "blue"},
    ],
)
def test_with_a_template_the_completion_is_the_assistants_turn_up_to_its_end(row):
    expected = "<|start|>user\nsky<|end|>\n<|start|>assistant\n", "blue<|end|>"
    assert sides(row, tokenizer(template=CHATML)) == expected


def test_plain_rows_and_their_formats():
    words = tokenizer()
    assert sides({"instruction": "the", "input": "sky", "output": "blue"}, words) == ("the\n\nsky\n", "blue</s>")
    assert sides({"prompt": "sky", "completion": " blue</s>"}, tokenizer(template=CHATML)) == ("sky", " blue</s>")
    assert sides({"source": "sky", "target": ""}, words, prompt_format="the {prompt} is") == ("the sky is", "</s>")
    assert sides({"messages": CHAT[:2]}, words, chat_template="plain") == ("User:\nsky\n\nAssistant:\n", "blue</s>")
    long = {"prompt": "the sky is blue", "completion": " yes"}
    assert sides(long, tokenizer("pieces"), max_prompt_length=3) == ("<s> is blue", " yes</s>")


def test_a_template_that_prompts_with_more_than_it_keeps():
    words = tokenizer(template=CHATML.replace("assistant\n{% endif", "assistant\nyes{% endif"))
    assert sides({"messages": CHAT[:2]}, words) == ("<|start|>user\nsky<|end|>\n<|start|>assistant\nyes", "blue<|end|>")


def test_each_turn_of_the_assistant_trains_and_its_end_token_is_recorded(tmp_path):
    made, words = model(), tokenizer(template=CHATML)
    mixed = [{"messages": CHAT, "prompt": None}, {"messages": CHAT[:2], "prompt": None}]
    args = tiny.arguments(tmp_path, objective="hinge", max_steps=2)
    trainer = hs.StructuredTrainer(made, args, train_dataset=datasets.Dataset.from_list(mixed), processing_class=words)
    assert [len(row["messages"]) for row in trainer.train_dataset] == [2, 4, 2]
    trainer.train()
    end = words.convert_tokens_to_ids("<|end|>")
    assert made.options["end_tokens"] == [end] and end in made.generation_config.eos_token_id
    pipe = hs.pipeline("text-generation", made, words)
    assert pipe.preprocess("sky").features == pipe.preprocess(CHAT[:1]).features


def test_only_the_mask_marks_padding_and_each_reference_costs_nothing():
    words = tokenizer("pieces")
    words.pad_token = words.eos_token
    rows = [{"prompt": "the sky is", "references": [" blue", " the sea"]}, {"prompt": "the", "completion": " yes"}]
    batch = collator_for(model(), words)(rows)
    assert (batch["labels"] == words.eos_token_id).sum(1).tolist() == [1, 1]
    assert batch["attention_mask"].sum(1).tolist() == [6, 4]
    other = torch.tensor([[words.convert_tokens_to_ids(["▁the", "▁sea", "</s>"])]] * 2)

    def costs(space, gold):
        return hs.EditDistance()(space, other, gold)[:, 0]

    context = Context(tokenizer=words, references=batch.pop("references"))
    assert model()(**batch, objective=costs, context=context).losses.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "sky"}, "needs 'prompt', 'messages'"),
        ({"prompt": "sky"}, "Only a reward needs none"),
        ({"prompt": "sky", "completion": 3}, "'completion' must be a text"),
        ({"prompt": "sky", "completion": "a</s>a"}, "holds </s> before its end"),
        ({"prompt": " sky" * 64, "completion": "a"}, "reads 64 in all"),
        ({"messages": ["sky"]}, "each with a 'role'"),
        ({"messages": CHAT[1:2]}, "no message for the assistant to answer"),
        ({"messages": CHAT}, "the tokenizer has none"),
    ],
)
def test_a_bad_row_is_refused_with_its_number(row, message, tmp_path):
    rows = [{"prompt": "the", "completion": " sky"}, row]
    with pytest.raises(ValueError, match=f"training data: Row 1: .*{message}"):
        hs.StructuredTrainer(model(), tiny.arguments(tmp_path), train_dataset=rows, processing_class=tokenizer())
