"""That the scorer gives each measure the right things: a right formula can be fed wrongly."""

import numpy as np
import pytest
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from updiff.evaluation import metrics
from updiff.evaluation.scorer import REAL, UNTOUCHED, Scorer
from updiff.io import weights


def scores(*scenes):
    """The change class's, over scenes given as (planned rows, rows that the method built)."""
    scorer = Scorer(None, "vgg", None, torch.device("cpu"), torch.float32)
    for planned, built in scenes:
        plan, (site, post, made) = np.zeros((32, 32), bool), np.zeros((3, 32, 32, 3), np.uint8)
        plan[:planned], post[:planned], made[:built] = True, 255, 255
        scorer.add(plan, {"method": made, REAL: post, UNTOUCHED: site})
    return scorer.entry("method")["change"]


def test_building_half_of_the_plan_costs_recall_and_not_precision(judged):
    found = scores((16, 8))
    assert (found["precision"], found["recall"]) == (100, 50)


def test_detection_scores_pool_the_pixels_of_every_scene(judged):
    assert scores((24, 24), (8, 0))["iou"] == 75  # a mean over the scenes would be 50


def test_dinov2_sees_crops_normalised_as_imagenet_is(monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: torch.nn.Identity())
    monkeypatch.setattr(weights, "imagenet", lambda name: {})
    black_and_white = torch.tensor([-1.0, 1.0]).view(2, 1, 1, 1).expand(2, 3, 128, 128)
    seen = metrics.DinoFeatures()(black_and_white)
    expected = (np.array([[0], [1]]) - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
    assert seen.shape[2:] == (224, 224)
    assert seen.mean(dim=(2, 3)).numpy() == pytest.approx(expected, abs=1e-4)
