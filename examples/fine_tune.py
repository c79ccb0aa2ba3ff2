"""Fine-tunes a Hugging Face model to tell praise from blame: python fine_tune.py [MODEL]"""

import sys
from itertools import product

import demi
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2).train()

verdicts = ["awful", "great", "dull", "lovely", "a waste of an evening", "a joy from the start"]
pairs = product(["film", "book", "play", "meal"], enumerate(verdicts))
rows = [tokenizer(f"The {thing} was {text}.") | {"label": i % 2} for thing, (i, text) in pairs]
# Each new shape is compiled once, so lengths are rounded up.
collate = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
loader = DataLoader(rows, batch_size=4, shuffle=True, collate_fn=collate)  # type: ignore

trainer = demi.Trainer(model, example_inputs=next(iter(loader)), lr=1e-4)
for epoch in range(5):
    losses = [trainer.step(batch).loss for batch in loader]
    print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
trainer.write_back(model)

texts = ["The song was superb.", "The trip was dire."]
unseen = tokenizer(texts, padding=True, return_tensors="pt")
ours, theirs = trainer.predict(unseen).logits, model.eval()(**unseen).logits
print("demi:", ours.argmax(-1).tolist(), "PyTorch:", theirs.argmax(-1).tolist())
print(f"largest difference: {(ours - theirs).abs().max():.1e}")
