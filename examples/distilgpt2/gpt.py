"""Split fine-tuning of a language model that cannot be traced.

`build` returns the model and its blocks, and splitbed checks that they compute the same. The output
layer shares the embedding's weights, so both stay on the device, and only U-shaped schemes apply.
"""

from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"


class Embedding(nn.Module):
    def __init__(self, gpt):
        super().__init__()
        self.tokens, self.positions, self.dropout = gpt.wte, gpt.wpe, gpt.drop

    def forward(self, ids):
        positions = torch.arange(ids.shape[1], device=ids.device)
        return self.dropout(self.tokens(ids) + self.positions(positions))


class Layer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, hidden):
        length = hidden.shape[1]
        future = hidden.new_full((1, 1, length, length), -torch.inf).triu(1)
        return self.layer(hidden, attention_mask=future)


def build():
    model = AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)
    gpt = model.transformer
    gpt.wte.requires_grad_(False)  # the token embedding is half of all weights
    return model, [Embedding(gpt), *map(Layer, gpt.h), nn.Sequential(gpt.ln_f, model.lm_head)]


def text(path=None, length=32, test_samples=16):
    """(train, test) for next-token prediction, from the file or else from Python's help text."""
    words = Path(path).read_text() if path else "\n".join(topics.values())
    ids = torch.tensor(AutoTokenizer.from_pretrained(NAME)(words, verbose=False).input_ids)
    pieces = ids.unfold(0, length + 1, length)
    pieces = pieces[torch.randperm(len(pieces))]
    return [
        TensorDataset(p[:, :-1], p[:, 1:]) for p in (pieces[test_samples:], pieces[:test_samples])
    ]
