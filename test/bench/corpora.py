"""Reads Fashion-MNIST and WordNet from where Debian's packages put them."""

import gzip
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Corpus:
    package: str
    folder: str
    # It names another folder, on a system that lacks the package.
    variable: str

    def find(self, name: str) -> Path:
        path = Path(os.environ.get(self.variable, self.folder)) / name
        if not path.is_file():
            sys.exit(
                f"error: {path} is missing\n"
                f"note: install it with 'apt-get install {self.package}', "
                f"or set {self.variable} to a folder that has {name}"
            )
        return path


FASHION_MNIST = Corpus(
    "dataset-fashion-mnist", "/usr/share/datasets/fashion-mnist", "FASHION_MNIST"
)
WORDNET = Corpus("wordnet-base", "/usr/share/wordnet", "WNSEARCHDIR")

# WordNet numbers its lexicographer files, and those of the nouns run from 3 to 28.
FIRST_NOUN_FILE, NOUN_CATEGORIES = 3, 26


def read_idx(name: str) -> Tensor:
    content = gzip.decompress(FASHION_MNIST.find(name).read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4)
    return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape))


def read_fashion_mnist(split: str) -> dict[str, Tensor]:
    """`split` is "train" or "t10k"."""
    return {
        "image": read_idx(f"{split}-images-idx3-ubyte.gz").unsqueeze(1) / 255,
        "labels": read_idx(f"{split}-labels-idx1-ubyte.gz").long(),
    }


@dataclass(frozen=True)
class Noun:
    word: str
    gloss: str
    category: int


def read_nouns() -> list[Noun]:
    """Every sense of a noun, in a fixed random order. No two have the same gloss."""
    nouns = {}
    for line in WORDNET.find("data.noun").read_text().splitlines():
        # The licence, at the top, is indented.
        if line.startswith(" "):
            continue
        fields, _, text = line.partition(" | ")
        _, file, _, _, word = fields.split()[:5]
        gloss = text.partition('; "')[0].strip()
        nouns[gloss] = Noun(word.replace("_", " "), gloss, int(file) - FIRST_NOUN_FILE)
    listed = list(nouns.values())
    return [listed[index] for index in np.random.default_rng(0).permutation(len(listed))]
