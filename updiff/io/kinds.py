"""What a feature stands for, from the words that planners and OpenStreetMap use."""

import re
from collections.abc import Mapping
from functools import lru_cache

OTHER = "other"  # a use that no kind stands for
SYNONYMS = {
    "building": "building bldg house housing home dwelling footprint residential apartment flat "
    "garage shed school office shop retail commercial industrial warehouse terrace detached",
    "street": "street road roadway highway lane avenue drive driveway carriageway",
    "water": "water waterway waterbody pond lake pool basin reservoir river stream canal",
    "trees": "tree wood woodland forest canopy orchard planting hedge",
    "clear": "clear cleared clearance clearing demolish demolished demolition remove removed park "
    "grass lawn meadow garden openspace openland greenspace",
    "protect": "protect protected protection keep retain retained preserve preserved",
    "boundary": "boundary boundaries plot redline perimeter",
    OTHER: "parking carpark parcel lot zone zoning playground pitch fence wall path footpath "
    "sidewalk pavement rail railway contour easement existing",
}
WORDS = {word: kind for kind, words in SYNONYMS.items() for word in words.split()}
FILLERS = re.compile(
    r".|new|proposed|planned|plan|site|phase|layer|area|line|polygon|point|outline|to|be|of|the|"
    r"final|centre|center|centreline|centerline"
)
VERBS = re.compile("clear|demoli|remove|protect|keep|retain|preserve")  # as in "trees to keep"
TAGS = ("building", "highway", "waterway", "natural", "landuse", "leisure", "amenity", "barrier")


@lru_cache(maxsize=4096)
def kinds_in(text: str) -> tuple[frozenset[str], bool]:
    """The kinds that a text mentions, and whether it says nothing else."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    text = re.sub(r"\b(open|green|red|car|water)[\W_]+(?=space|land|line|park|body)", r"\1", text)
    words = [word for word in re.findall(r"[^\W\d_]+", text) if not FILLERS.fullmatch(word)]
    found = [WORDS.get(word) or WORDS.get(word.removesuffix("s")) for word in words]
    verbs = {WORDS[word] for word in words if word in WORDS and VERBS.match(word)}
    return frozenset(verbs or filter(None, found)), all(found)


def kind_named(text: str) -> str | None:
    """The one kind or other use that `text` plainly names."""
    found, plain = kinds_in(text)
    return next(iter(found)) if plain and len(found) == 1 else None


def tagged(attributes: Mapping[str, str]) -> tuple[str, str] | None:
    """The kind that OpenStreetMap's tags give, and the tag."""
    for key in TAGS:
        if (value := attributes.get(key, "no")).casefold() not in ("no", "false", "0"):
            # Land that is residential is not a roof.
            kind = WORDS.get(key) or kind_named(value.removesuffix("_row").removeprefix("swimming"))
            known = kind and (kind != "building" or key == "building")
            return (kind if kind and known else OTHER), f"{key}={value}"
    return None
