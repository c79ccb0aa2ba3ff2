"""A tiny model of each family that people fine-tune, built from the libraries' own classes."""

import torch
import torchvision
import transformers
from networks import Task, settings
from torch import nn
from torch.nn import functional

ROWS, LENGTH, VOCABULARY, CLASSES, PAD = 18, 11, 97, 5, 1
# At the usual range of 0.02, attention is so flat that a wrong gradient would not show.
LAYERS = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 52,
    "initializer_range": 0.1,
}
TEXT = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": 2}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def task(module, inputs, labels, **overrides):
    return Task(module.train(), inputs, labels, settings(batch_size=6, **overrides))


def classes():
    return torch.randint(CLASSES, (ROWS,))


def sentences(length=LENGTH):
    mask = torch.arange(length) < torch.randint(3, length + 1, (ROWS, 1))
    tokens = torch.randint(3, VOCABULARY, (ROWS, length)).masked_fill(~mask, PAD)
    return {"input_ids": tokens, "attention_mask": mask.long()}


def ignore_padding(tokens):
    return tokens.masked_fill(tokens == PAD, -100)


class Logits(nn.Module):
    """Exporters pass inputs by position, and want tensors back."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class DecoderLogits(Logits):
    def forward(self, input_ids, attention_mask, decoder_input_ids):
        return self.model(input_ids, attention_mask, decoder_input_ids).logits


class ImageLogits(Logits):
    def forward(self, images):
        return self.model(images).logits


def roberta():
    config = transformers.RobertaConfig(**TEXT, **LAYERS, **NO_DROPOUT, num_labels=CLASSES)
    model = transformers.RobertaForSequenceClassification(config)
    return task(Logits(model), sentences(), classes(), lr=3e-4)


def distilbert():
    sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 52, "initializer_range": 0.1}
    config = transformers.DistilBertConfig(**TEXT, **sizes, dropout=0.0, attention_dropout=0.0)
    inputs = sentences()
    is_hidden = (torch.rand(ROWS, LENGTH) < 0.4) & inputs["attention_mask"].bool()
    labels = inputs["input_ids"].masked_fill(~is_hidden, -100)
    inputs["input_ids"][is_hidden] = 0
    return task(Logits(transformers.DistilBertForMaskedLM(config)), inputs, labels)


def albert():
    config = transformers.AlbertConfig(
        **TEXT, **LAYERS, embedding_size=12, classifier_dropout_prob=0.0, num_labels=CLASSES
    )
    model = transformers.AlbertForSequenceClassification(config)
    return task(Logits(model), sentences(), classes(), lr=3e-4)


def language_model(model):
    inputs = sentences()
    return task(Logits(model), inputs, ignore_padding(inputs["input_ids"]), shift_labels=True)


def gpt2():
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16, "initializer_range": 0.1}
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(**TEXT, **sizes, **rates, use_cache=False)
    return language_model(transformers.GPT2LMHeadModel(config))


def llama():
    config = transformers.LlamaConfig(
        **TEXT, **LAYERS, num_key_value_heads=2, tie_word_embeddings=True, use_cache=False
    )
    return language_model(transformers.LlamaForCausalLM(config))


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 52, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(**TEXT, **sizes, dropout_rate=0.0, use_cache=False)
    # The dynamo exporter fails on T5's default attention.
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    targets = sentences(7)["input_ids"]
    inputs = sentences() | {"decoder_input_ids": functional.pad(targets[:, :-1], (1, 0))}
    return task(DecoderLogits(model), inputs, ignore_padding(targets))


def image_classifier(module, side, **overrides):
    return task(module, {"images": torch.randn(ROWS, 3, side, side)}, classes(), **overrides)


def vit():
    config = transformers.ViTConfig(**LAYERS, image_size=24, patch_size=8, num_labels=CLASSES)
    return image_classifier(ImageLogits(transformers.ViTForImageClassification(config)), 24)


def convnext():
    stage = torchvision.models.convnext.CNBlockConfig
    stages = [stage(12, 20, num_layers=1), stage(20, None, num_layers=1)]
    model = torchvision.models.ConvNeXt(stages, layer_scale=0.5, num_classes=CLASSES)
    return image_classifier(model, 32, lr=3e-4)


# Rounding can flip a ReLU, and large steps amplify that through batch norms of few values.
GENTLY = {"optimizer": "sgd", "lr": 1e-3, "momentum": 0.9}


def resnet():
    sizes = {"embedding_size": 12, "hidden_sizes": [24, 40], "depths": [1, 1]}
    config = transformers.ResNetConfig(**sizes, layer_type="basic", num_labels=CLASSES)
    model = transformers.ResNetForImageClassification(config)
    return image_classifier(ImageLogits(model), 40, **GENTLY)


def mobilenet_v2():
    stages = [[1, 8, 1, 1], [3, 16, 2, 2]]
    model = torchvision.models.MobileNetV2(CLASSES, 0.5, stages, dropout=0.0)
    return image_classifier(model, 24, **GENTLY)


def mobilenet_v3():
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 16, False, "RE", 2, 1, 1), block(16, 5, 24, 16, True, "HS", 1, 1, 1)]
    model = torchvision.models.MobileNetV3(blocks, 24, CLASSES, dropout=0.0)
    return image_classifier(model, 24, **GENTLY | {"lr": 0.03})


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(8, 12, 3, padding=1, groups=2, bias=False),
            nn.InstanceNorm2d(12, affine=True),
            nn.LeakyReLU(0.1),
        )
        self.bottom = nn.Sequential(
            nn.AvgPool2d(2),
            nn.Conv2d(12, 12, 3, padding=2, dilation=2),
            nn.GELU(),
            nn.Upsample(scale_factor=2),
        )
        self.up = nn.ConvTranspose2d(24, 6, 4, stride=2, padding=1)
        self.head = nn.Conv2d(8 + 6 + 12, CLASSES, 1)

    def forward(self, images):
        top = self.top(images)
        middle = self.middle(top)
        bottom = functional.pad(self.bottom(middle), (0, 1, 0, 0))
        up = self.up(torch.cat([middle, bottom], 1))
        context = functional.interpolate(bottom, top.shape[2:], mode="bilinear")
        return self.head(torch.cat([top, up, context], 1)).permute(0, 2, 3, 1)


def unet():
    images = torch.randn(ROWS, 3, 16, 22)
    return task(UNet(), {"images": images}, images.argmax(1), lr=3e-3)


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(50, 8) for _ in range(3))
        self.history = nn.EmbeddingBag(50, 8, mode="mean")
        self.bottom = nn.Sequential(nn.Linear(13, 24), nn.ReLU(), nn.Linear(24, 8), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(8 + 10, 24), nn.ReLU(), nn.Linear(24, 1))
        self.rows, self.columns = torch.tril_indices(5, 5, -1).tolist()

    def forward(self, dense, sparse, history):
        looked_up = [table(sparse[:, i]) for i, table in enumerate(self.tables)]
        features = torch.stack([self.bottom(dense), self.history(history), *looked_up], 1)
        pairs = (features @ features.transpose(1, 2))[:, self.rows, self.columns]
        return self.top(torch.cat([features[:, 0], pairs], 1))


def dlrm():
    inputs = {
        "dense": torch.randn(ROWS, 13),
        "sparse": torch.randint(50, (ROWS, 3)),
        "history": torch.randint(50, (ROWS, 4)),
    }
    return task(Dlrm(), inputs, torch.randint(2, (ROWS, 1)).float(), loss="bce")


class Experts(nn.Module):
    """Every expert sees every token, and the router keeps the best two of four."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 16)
        self.router = nn.Linear(16, 4, bias=False)
        self.up = nn.Parameter(torch.randn(4, 16, 24) / 4)
        self.down = nn.Parameter(torch.randn(4, 24, 16) / 5)
        self.head = nn.Linear(16, VOCABULARY)

    def forward(self, tokens):
        x = self.table(tokens)
        scores = self.router(x)
        best, chosen = scores.topk(2)
        gates = torch.zeros_like(scores).scatter(-1, chosen, best.softmax(-1))
        hidden = functional.silu(torch.einsum("bsd,edh->bseh", x, self.up))
        answers = torch.einsum("bseh,ehd->bsed", hidden, self.down)
        return self.head(x + (gates[..., None] * answers).sum(2))


def experts():
    tokens = sentences()["input_ids"]
    return task(Experts(), {"tokens": tokens}, ignore_padding(tokens), shift_labels=True)


FOR_TEXT = (roberta, distilbert, albert, gpt2, llama, t5, experts)
FOR_IMAGES = (vit, convnext, resnet, mobilenet_v2, mobilenet_v3, unet)
FAMILIES = {family.__name__: family for family in (*FOR_TEXT, *FOR_IMAGES, dlrm)}


def build(name):
    torch.manual_seed(0)
    return FAMILIES[name]()
