"""Hugging Face models train as they are, on keywords and with their own losses."""

import copy

import demi
import pytest
import torch
import transformers
from families import CLASSES, LAYERS, NO_DROPOUT, TEXT, classes, ignore_padding, sentences
from modules import SGD, assert_same_state, make_trainer, train_both
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error::demi.DemiWarning")

ONE_LAYER = LAYERS | {"num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def own_loss(model, batch):
    return model(**batch).loss


def to_continue():
    inputs = sentences()
    return inputs | {"labels": ignore_padding(inputs["input_ids"])}


def to_translate():
    return sentences() | {"labels": ignore_padding(sentences(7)["input_ids"])}


def bert(**settings):
    config = transformers.BertConfig(**TEXT, **ONE_LAYER, **settings, num_labels=CLASSES)
    return transformers.BertForSequenceClassification(config)


def mixtral():
    """Llama's layers, with routed experts."""
    sizes = {"num_key_value_heads": 2, "num_local_experts": 3, "tie_word_embeddings": True}
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**TEXT, **ONE_LAYER, **sizes))


def gpt2():
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 4, "initializer_range": 0.1}
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**TEXT, **sizes, **rates))


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 52, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(**TEXT, **sizes, dropout_rate=0.0, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


def bart():
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 20}
    sizes = {f"{half}_{key}": x for half in ("encoder", "decoder") for key, x in sizes.items()}
    config = transformers.BartConfig(**TEXT, **sizes, d_model=32, dropout=0.0, init_std=0.1)
    return transformers.BartForConditionalGeneration(config)


@pytest.mark.parametrize(
    ("build", "draw"),
    [
        (lambda: bert(**NO_DROPOUT), lambda: sentences() | {"labels": classes()}),
        (mixtral, to_continue),
        (t5, to_translate),
        (bart, to_translate),
    ],
    ids=["bert", "mixtral", "t5", "bart"],
)
def test_a_model_trains_on_its_own_loss(build, draw):
    model, batches = build(), [draw() for _ in range(3)]
    # Transformers would drop a mask that hides nothing, and the later batches need theirs.
    batches[0]["attention_mask"].fill_(1)
    trainer = train_both(model, batches, own_loss, lr=0.02)
    with pytest.raises(demi.Error, match=r"returns none for this call|fails on this batch"):
        trainer.step(sentences())


def test_demis_loss_applies_to_the_logits_and_predictions_need_no_labels():
    def find_loss(model, batch):
        logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        labels = batch["labels"][:, 1:]
        return functional.cross_entropy(logits[:, :-1].mT, labels, label_smoothing=0.1)

    model, batches = gpt2(), [to_continue() for _ in range(2)]
    recipe = {"loss": "cross-entropy", "shift_labels": True, "label_smoothing": 0.1}
    trainer, inputs = train_both(model, batches, find_loss, **recipe), sentences()
    predicted, expected = trainer.predict(inputs), model.eval()(**inputs)
    assert type(predicted) is type(expected) and list(predicted) == ["logits"]
    torch.testing.assert_close(predicted.logits, expected.logits, atol=1e-4, rtol=1e-4)
    assert trainer.verify(batches[0]).ok


def test_accumulated_batches_weigh_by_their_labels():
    model, batch = gpt2(), to_continue()
    batch["labels"][:9, 2:] = -100
    reference = copy.deepcopy(model)
    own_loss(reference, batch).backward()
    torch.optim.SGD(reference.parameters(), **SGD).step()
    trainer = make_trainer(model, accumulate=2)
    trainer.step(batch)
    trainer.write_back(model)
    assert_same_state(model, reference)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attentions_dropout_is_on_in_steps_and_off_in_verify(attention):
    model = bert(hidden_dropout_prob=0.0, attn_implementation=attention)
    batch = sentences() | {"labels": classes()}
    trainer = make_trainer(model, sentences(), lr=0)
    assert trainer.step(batch).loss != trainer.step(batch).loss
    result = trainer.verify(batch)
    assert result.ok, result
    assert result.loss == pytest.approx(own_loss(model.eval(), batch).item(), rel=1e-5)
