import pytest
import torch

import updiff
from tests import standins
from updiff.evaluation import dminet, metrics


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("UPDIFF_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def tiny(monkeypatch):
    """Tiny presets, and random weights in place of ImageNet's."""
    standins.install(monkeypatch)


@pytest.fixture(scope="session")
def sd(tmp_path_factory):
    return standins.write_sd_folder(tmp_path_factory.mktemp("sd"))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for split, count in (("train", 3), ("val", 1), ("test", 3)):
        standins.write_scenes(root / split, [f"{split}_{n}" for n in range(count)])
    return root


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    return standins.write_model(standins.SMALL, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def paper_folder(tmp_path_factory):
    return standins.write_model(standins.PAPER, tmp_path_factory.mktemp("paper"))


@pytest.fixture(scope="session")
def small(small_folder):
    return updiff.load(small_folder, "cpu", "fp32")


@pytest.fixture(scope="session")
def paper(paper_folder):
    return updiff.load(paper_folder, "cpu", "fp32")


@pytest.fixture(params=["small", "paper"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def command(dataset, sd, tmp_path):
    def arguments(options, out="run"):
        common = f"--dataset levir --batch 2 --views 4 --device cpu {options}".split()
        return [*common, "--data", str(dataset), "--sd", str(sd), "--out", str(tmp_path / out)]

    return arguments


@pytest.fixture
def judged(tiny, tmp_path, monkeypatch):
    """With a judge that sees any bright difference, and a few means in place of DINOv2."""

    def unreachable(*arguments, **options):
        raise OSError

    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(dminet.DMINet, "detect", lambda _, a, b: (b - a).amax(1, True) > 0.2)
    pool = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    monkeypatch.setattr(metrics, "DinoFeatures", lambda: pool)


@pytest.fixture
def refused(capsys):
    """Run a command that must fail, and return its one line."""

    def run(main, *arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert stop.value.code not in (0, None)
        code = stop.value.code
        line = code if isinstance(code, str) else capsys.readouterr().err.strip()
        assert line.startswith("error: ") and "\n" not in line
        return line

    return run
