"""This checkout against an earlier commit, each with its own bundled model and its defaults.

python -m benchmarks.release COMMIT --data ROOT
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import ROOT, run
from updiff.io import datasets

# It uses only what the manual offers, so any release runs it. The first call warms up.
PREDICT = """
import json, statistics, sys, timeit
import updiff
from PIL import Image

model, (site, estate) = updiff.load(), (Image.open(path).copy() for path in sys.argv[1:])
house = Image.new("L", estate.size)
house.paste(255, (500, 500, 540, 530))
plans = {"predict, the most built-up scene": estate, "predict, one house on that site": house}
for title, plan in plans.items():
    _, *seconds = timeit.repeat(lambda: model.predict(site, plan), repeat=4, number=1)
    plans[title] = statistics.median(seconds)
print(json.dumps(plans))
"""


def times(tree: Path, root: Path, scratch: Path, made: Path) -> dict[str, float]:
    scene = max(datasets.find_scenes(root, "test"), key=lambda scene: scene.read()[2].mean())
    found = run("-c", PREDICT, scene.site, scene.plan, cwd=tree)
    found = {title: seconds for title, seconds in found.items() if title.startswith("predict")}
    runs = [run("sample.py", "--out", scratch / "example.png", cwd=tree) for _ in range(5)]
    found["python sample.py"] = statistics.median(result["seconds"] for result in runs)
    scoring = run("eval.py", "--data", root, "--pred", made, "--out", scratch / "report", cwd=tree)
    print(json.loads((scratch / "report" / "metrics.json").read_text())[made.name])
    return found | {"eval.py, on the same images": scoring["seconds"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    args = parser.parse_args()
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # or 0.2.0 cannot read lpips's weights
    with tempfile.TemporaryDirectory() as name:
        scratch, old, made = (Path(name) / part for part in ("", "old", "made"))
        subprocess.run(["git", "clone", "--quiet", "--shared", ROOT, old], check=True)
        subprocess.run(["git", "-C", old, "checkout", "--quiet", args.commit], check=True)
        run("sample.py", "--data", args.data, "--out", made)
        # Each gives the scores that it prints. This checkout goes first, and so does any download.
        ours, theirs = (times(tree, args.data, scratch, made) for tree in (ROOT, old))
    for title, seconds in ours.items():
        print(f"{title:36}{theirs[title]:8.2f} s{seconds:8.2f} s{theirs[title] / seconds:7.2f}×")
