"""CLIP ViT-L/14's text encoder. Both prompts are constants, so it runs once, in the converter."""

import torch
from torch import Tensor, nn
lazy import open_clip  # slow to import, and only converting needs it

from updiff.layers import Attention

PROMPTS = ("A remote sensing photo.", "")  # c of Eq. 7, and guidance's negative side
END = 49407  # the last token of the vocabulary
LENGTH = 77
HEAD_WIDTH = 64


def tokenize(prompts: tuple[str, ...]) -> Tensor:
    ids = open_clip.tokenize(list(prompts), context_length=LENGTH)
    # Stable Diffusion pads with the end token, where open_clip pads with 0.
    return ids.masked_fill((ids == END).cumsum(dim=1) > 0, END)


class TextLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, width // HEAD_WIDTH, bias=True)
        self.norm2 = nn.LayerNorm(width)
        self.hidden = nn.Linear(width, 4 * width)
        self.out = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), causal=True)
        h = self.hidden(self.norm2(x))
        return x + self.out(h * torch.sigmoid(1.702 * h))  # quick GELU


class TextEncoder(nn.Module):
    def __init__(self, width: int, depth: int = 12) -> None:
        super().__init__()
        self.tokens = nn.Embedding(END + 1, width)
        self.positions = nn.Embedding(LENGTH, width)
        self.layers = nn.Sequential(*(TextLayer(width) for _ in range(depth)))
        self.norm_out = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        return self.norm_out(self.layers(self.tokens(ids) + self.positions.weight))
