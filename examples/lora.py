"""Teaches a frozen language model a few sentences through LoRA: python lora.py [MODEL]"""

import sys

import demi
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer


class Adapted(nn.Module):
    """A layer, plus a product of low rank that starts at zero."""

    def __init__(self, layer: nn.Module, inputs: int, outputs: int, rank: int = 8) -> None:
        super().__init__()
        self.layer = layer
        self.down, self.up = nn.Linear(inputs, rank, False), nn.Linear(rank, outputs, False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(x) + self.up(self.down(x))
        return y


name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False).train()
for block in model.transformer.h:
    block.attn.c_attn = Adapted(block.attn.c_attn, *block.attn.c_attn.weight.shape)

texts = ["The lighthouse keeper collects purple teapots.", "The ferry leaves at moonrise."]
batch = tokenizer(texts, padding=True, return_tensors="pt")
batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)

# Only the adapters require a gradient, so only they have gradients and optimizer state.
trainer = demi.Trainer(model, example_inputs=batch, lr=5e-3)
for step in range(1, 31):
    loss = trainer.step(batch).loss
    if step in (1, 10, 20, 30):
        print(f"step {step}: loss {loss:.3f}")
trainer.write_back(model)

prompt = tokenizer("The lighthouse keeper", return_tensors="pt")
reply = model.eval().generate(**prompt, max_new_tokens=6, pad_token_id=tokenizer.eos_token_id)
print(tokenizer.decode(reply[0]))
