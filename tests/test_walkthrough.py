import pytest
from PIL import Image

from docs import walkthrough


@pytest.mark.full
def test_the_walkthrough_learns_to_build_where_the_plan_says(tmp_path):
    model, gates = walkthrough.main(tmp_path / "picture.png")
    site, plan, post = walkthrough.draw_pairs(16)
    made = model.vae.decode(walkthrough.sample(model, site, plan)[-1])
    wrong = (made - post).square().mean(dim=1, keepdim=True)
    assert wrong[plan > 0].mean() < 0.03  # a copy of the site has 0.57
    assert wrong[plan < 0].mean() < 0.01  # and two roofs in the wrong place, 0.08
    assert not gates[0].any() and gates[-1].abs().max() > 0.1
    with Image.open(tmp_path / "picture.png") as picture:
        assert picture.size == (800, 660)
