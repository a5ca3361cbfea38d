"""DMINet (Feng et al., 2023), the change detector that judges where a prediction has built."""

from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from updiff.common.pixels import Box
from updiff.config import Settings
from updiff.inference import tiles
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.layers import attention, fast_attention

WIDTHS = (64, 128, 256)  # ResNet-18 at strides 4, 8 and 16
TRUNK = "resnet18.a1_in1k"
TILE = 256
QUERIES = 128  # at a time on a CPU, so that their scores stay in the cache


def conv_bn(inputs: int, width: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


def enlarge(x: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(x, size[2:], mode="bilinear")


class JointAttention(nn.Module):
    """The queries of both dates, joined, attend to each date's own keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = [width // 8, width // 4, width]
        self.projections = nn.ModuleList(nn.Linear(width, sum(self.sizes)) for _ in range(2))
        self.gates = nn.Parameter(torch.zeros(2))

    def forward(self, both: Tensor) -> Tensor:
        dates = rearrange(both, "(d b) c h w -> d b 1 (h w) c", d=2)
        q, k, v = zip(
            *(f(x).split(self.sizes, -1) for f, x in zip(self.projections, dates, strict=True)),
            strict=True,
        )
        query = (
            torch.cat(q, -1).expand(-1, 2, -1, -1) * self.sizes[1] ** 0.5
        )  # undoes Eq. 3's scale
        keys, values = torch.cat(k, 1), torch.cat(v, 1)
        if both.is_cpu:  # which has no fused kernel for values that are wider than their keys
            attended = torch.cat([attention(x, keys, values) for x in query.split(QUERIES, 2)], 2)
        else:
            attended = fast_attention(query, keys, values)
        gated = self.gates.view(2, 1, 1).to(attended.dtype) * attended
        return both + rearrange(gated, "b d (h w) c -> (d b) c h w", h=both.shape[2])


class Fusion(nn.Module):
    """A coarse level and a fine one, each multiplied by what the other sees."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.reduce = conv_bn(coarse, fine, 1)
        self.fine, self.coarse = conv_bn(fine, fine), conv_bn(fine, fine)
        self.merge = conv_bn(2 * fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        coarse = self.reduce(coarse)
        first = self.fine(fine) * enlarge(coarse, fine.shape)
        second = enlarge(self.coarse(coarse), fine.shape) * fine
        return self.merge(torch.cat([first, second], dim=1).relu()).relu()


class Branch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fusions = nn.ModuleList(Fusion(WIDTHS[i + 1], WIDTHS[i]) for i in range(2))
        self.heads = nn.ModuleList(
            nn.Sequential(conv_bn(width, 32), nn.ReLU(), nn.Conv2d(32, 2, 3, padding=1))
            for width in WIDTHS[:2]
        )

    def forward(self, levels: list[Tensor], size: torch.Size) -> list[Tensor]:
        """Logits from stride 4 and, in training, from stride 8."""
        eighth = self.fusions[1](levels[2], levels[1])
        features = [self.fusions[0](eighth, levels[0]), eighth][: 1 + self.training]
        return [head(enlarge(x, size)) for head, x in zip(self.heads, features, strict=False)]


class DMINet(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.trunk = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3))
        if pretrained:
            stored = weights.imagenet(TRUNK)
            self.trunk.load_state_dict({name: stored[name] for name in self.trunk.state_dict()})
        self.attention = nn.ModuleList(JointAttention(width) for width in WIDTHS)
        self.join = nn.ModuleList(conv_bn(2 * width, width) for width in WIDTHS)
        self.joined, self.difference = Branch(), Branch()

    def forward(self, site: Tensor, post: Tensor) -> list[list[Tensor]]:
        """The logits of each branch's heads."""
        return self.compare(self.trunk(torch.cat([site, post])), site.shape)

    def compare(self, features: list[Tensor], size: torch.Size) -> list[list[Tensor]]:
        levels = [f(x).chunk(2) for f, x in zip(self.attention, features, strict=True)]
        joined = [
            f(torch.cat(pair, dim=1)).relu() for f, pair in zip(self.join, levels, strict=True)
        ]
        difference = [(before - after).abs() for before, after in levels]
        return [self.joined(joined, size), self.difference(difference, size)]

    def detect(self, site: Tensor, posts: Tensor) -> Tensor:
        """Where each of a batch differs from one site of any size, (batch, 1, height, width)."""

        def judged(box: Box) -> Tensor:
            """Tiles that are the site's own, as a prediction's often are, are judged once."""
            old, new = tiles.cut(site, [box]), tiles.cut(posts, [box])
            differs = (new != old).flatten(1).any(dim=1)
            features, rows = self.trunk(torch.cat([old, new[differs]])), differs.cumsum(0) * differs
            heads = {
                row: self.compare([level[[0, row]] for level in features], old.shape)
                for row in set(rows.tolist())
            }
            return torch.cat([heads[row][0][0] + heads[row][1][0] for row in rows.tolist()])

        boxes = tiles.cover(torch.ones(site.shape[2:], dtype=torch.bool), TILE, overlap=0)
        logits = tiles.blend(map(judged, boxes), boxes, like=posts[:, :2])
        return logits[:, 1:] > logits[:, :1]


def read_judge(folder: Path) -> tuple[DMINet, Settings]:
    """A trained judge, and the record of the scale that it was trained at."""
    manifest = Manifest.read(folder, "dminet")
    judge = weights.fill(DMINet(), manifest.tensors(folder), folder)
    return judge.float().eval(), manifest.config(Settings, folder)
