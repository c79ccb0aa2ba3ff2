"""Pretrained models from the Hugging Face Hub, exported to ONNX with two sets of sentences."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

MODELS = {
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "flan-t5-small": "google/flan-t5-small",
    "flan-t5-base": "google/flan-t5-base",
}

# Each prompt has its answer, which the decoder reads.
SENTENCES = {
    "calibration": [
        ("Translate to German: The house is wonderful.", "Das Haus ist wunderbar."),
        ("What is the capital of France?", "The capital of France is Paris."),
        (
            "Summarize: Heavy rain flooded the valley overnight, and three roads remain closed.",
            "Floods close three roads.",
        ),
        ("Is this review positive or negative? The soup was cold and bland.", "negative"),
    ],
    "held-out": [
        ("Translate to French: I would like a cup of tea.", "Je voudrais une tasse de thé."),
        ("Who wrote Pride and Prejudice?", "Jane Austen wrote it."),
        ("A box holds 12 eggs. How many eggs are in 4 boxes?", "There are 48 eggs in 4 boxes."),
        ("Correct the grammar: She go to school every days.", "She goes to school every day."),
        ("Why does ice float on water?", "Ice is less dense than liquid water."),
        (
            "Summarize: After two years of repairs, the old bridge opened to cyclists on Monday, "
            "although cars must wait until the spring.",
            "The bridge has reopened to cyclists.",
        ),
        ("Name a mammal that lays eggs.", "platypus"),
        ("Premise: The cat sleeps. Hypothesis: The cat runs. Does it follow?", "No, it does not."),
    ],
}


class Embedder(nn.Module):
    """The encoder with the mean pooling and the norm that make a sentence's embedding."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(source, attn_implementation="eager")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).float()
        return nn.functional.normalize((states * weights).sum(1) / weights.sum(1))


class Scorer(nn.Module):
    """The encoder and the decoder, giving the logits for each token of an answer."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            source, attn_implementation="eager", dropout_rate=0.0
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor, answer_ids: Tensor) -> Tensor:
        logits: Tensor = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=answer_ids,
            use_cache=False,
        ).logits
        return logits


def is_embedder(name: str) -> bool:
    return MODELS[name].startswith("sentence-transformers/")


def encode(name: str, texts: Sequence[str], length: int | None = None) -> dict[str, Tensor]:
    """Cuts or pads each text to `length` tokens, or else pads it to the longest."""
    tokens = transformers.AutoTokenizer.from_pretrained(MODELS[name])(
        list(texts),
        padding="max_length" if length else "longest",
        truncation=True,
        max_length=length,
        return_tensors="pt",
    )
    return {key: tokens[key] for key in ("input_ids", "attention_mask")}


def shift_right(answers: Tensor) -> Tensor:
    """What T5's decoder reads. It starts from the padding token, which is 0."""
    return nn.functional.pad(answers[:, :-1], (1, 0))


def tokenize(name: str, pairs: list[tuple[str, str]]) -> dict[str, Tensor]:
    inputs, answers = (encode(name, texts) for texts in zip(*pairs, strict=True))
    if not is_embedder(name):
        inputs["answer_ids"] = shift_right(answers["input_ids"])
    return inputs


def export(name: str, folder: Path) -> None:
    """Writes model.onnx, and an .npz for each set of sentences."""
    folder.mkdir(parents=True, exist_ok=True)
    for purpose, pairs in SENTENCES.items():
        inputs = tokenize(name, pairs)
        np.savez(folder / purpose, allow_pickle=False, **{k: x.numpy() for k, x in inputs.items()})
    module = (Embedder if is_embedder(name) else Scorer)(MODELS[name]).eval()
    axes = {key: {0: "batch", 1: "answer" if key == "answer_ids" else "prompt"} for key in inputs}
    partial = folder / "partial.onnx"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            partial,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=axes
            | {"output": {0: "batch"} if is_embedder(name) else {0: "batch", 1: "answer"}},
            opset_version=19,
            dynamo=False,
        )
    partial.replace(folder / "model.onnx")
