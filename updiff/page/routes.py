"""What the page can ask for. Each request names its site and brings its plan, so that any tab can
ask any server, however lately it was started."""

import json
import tempfile
import time
from collections import OrderedDict
from http import HTTPStatus
from pathlib import Path

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io.layers import counted
from updiff.io.placing import Ground
from updiff.io.plans import PlanSources
from updiff.io.shapes import WIDTHS
from updiff.io.site import read_site
from updiff.io.vectors import LIMITS
from updiff.page import uploads
from updiff.page.messages import Query, Refusal, Reply, as_json, as_png, from_json, number
from updiff.page.shapes import geometry_of
from updiff.page.store import Store, digest
from updiff.page.studio import Design, Studio
from updiff.page.views import BLOCK, Overlay, photo_view, shape_of

MAX_VIEW = 8192  # pixels on a side
RESULTS = 12  # that are held for viewing
DOWNLOADS = 4  # that are held on disk, for the browser to fetch


def metres_of(value: object) -> float | None:
    return None if value is None else number(float, value)


class Routes:
    def __init__(self, studio: Studio, store: Store) -> None:
        self.studio, self.store = studio, store
        self.first = self.example = ""  # the sites that the command line names, or falls back on
        self.results: OrderedDict[str, Overlay] = OrderedDict()
        self.files: OrderedDict[str, Path] = OrderedDict()
        self.jobs: dict[str, list[float]] = {}  # each tab's latest, as the fraction of it done
        self.scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.get = {
            "/sites": self.sites,
            "/site": self.site,
            "/work": lambda query: as_json(store.read(query.get("site", ""), "work")),
            "/view": self.view,
            "/progress": lambda query: as_json(self.jobs.get(query.get("tab", ""), [0])[0]),
            "/file": self.file,
        }
        self.post = {
            "/open": self.open,
            "/work": self.keep,
            "/generate": self.generate,
            "/export": self.export,
        }

    def begin(self, path: Path, metres: float | None, sources: PlanSources, resume: bool) -> None:
        """Take the command line's site and plan. Given again, they leave later edits alone."""
        seed, saved_metres = uploads.saved_settings(sources.change)
        metres = saved_metres if metres is None else metres
        ground = Ground(measured := self.studio.measured(path, metres))
        shapes, far = uploads.read_plan(sources, measured)
        if far:
            print(f"Left out, far from the site: {counted(far, 'feature')}")
        self.example = site = self.store.refer(path)
        self.first = "" if resume else site
        given = digest(json.dumps([shapes, metres]).encode())
        if (shapes or metres) and given != self.store.read(site, "given"):
            old = self.store.read(site, "work")
            seed = self.studio.how.seed if seed is None else seed
            new = {"shapes": shapes, "seed": seed, "pixel": [ground.across, ground.down]}
            plan = (old["plan"] if old and not shapes else new) | {"metres": metres}
            past = [*old["past"], old["plan"]] if old else []
            self.store.save(site, {"time": time.time() * 1000, "plan": plan, "past": past})
            self.store.write(site, "given", given)

    def sites(self, query: Query) -> Reply:
        """The one to start on comes first."""
        ids = dict.fromkeys(filter(None, [self.first, *self.store.recent(), self.example]))
        return as_json([{"id": site, "name": self.store.path(site).name} for site in ids])

    def site(self, query: Query) -> Reply:
        path, metres = self.store.path(query.get("site", "")), metres_of(query.get("metres"))
        site, config = self.studio.measured(path, metres), self.studio.predictor.config
        ground, known = Ground(site), self.studio.site(path, metres).pixel_size
        return as_json(
            {
                "id": query["site"],
                "name": path.name,
                "size": site.shape[::-1],
                "pixel": [ground.across, ground.down],
                "source": "as given" if metres else "from the file" if known else "assumed",
                "tiff": bool(site.raster),
                "kinds": config.kinds + LIMITS,
                "roofs": config.inpaints,
                "widths": WIDTHS,
                "seed": self.studio.how.seed,
            }
        )

    def keep(self, query: Query, body: bytes) -> Reply:
        work = from_json(body, dict)
        if not (isinstance(work.get("plan"), dict) and isinstance(work.get("past"), list)):
            raise InputError("there is no plan to keep")
        self.store.save(query.get("site", ""), work | {"time": number(float, work.get("time"))})
        return as_json(None)

    def open(self, query: Query, body: bytes) -> Reply:
        """Files, as a new site or as shapes for the present one. `as` may say which is meant."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            listing, meant = from_json(query.get("files", ""), list), query.get("as")
            path = uploads.unpack(body, listing, Path(folder) / "files")
            if not (
                meant == "plan" or uploads.is_vector(path) or not meant and uploads.is_mask(path)
            ):
                read_site(path)
                return as_json({"site": self.store.keep(path)})
            seed, metres = uploads.saved_settings(path)
            metres = metres_of(metres or query.get("metres"))
            site = self.studio.measured(self.store.path(query.get("site", "")), metres)
            sources = PlanSources(path, kind=query.get("kind"), background=query.get("background"))
            shapes, far = uploads.read_plan(sources, site)
        return as_json({"shapes": shapes, "far": far, "metres": metres, "seed": seed})

    def design(self, query: Query, body: bytes) -> Design:
        plan, path = from_json(body, dict), self.store.path(query.get("site", ""))
        if not isinstance(shapes := plan.get("shapes"), list):
            raise InputError("the plan has no shapes")
        for shape in shapes:
            geometry_of(shape)
            shape["width"] = metres_of(shape.get("width"))
        return Design(path, metres_of(plan.get("metres")), shapes, number(int, plan.get("seed")))

    def generate(self, query: Query, body: bytes) -> Reply:
        """A tab's new request ends its last one, which is of a plan that is no longer wanted."""
        design, tab, job = self.design(query, body), query.get("tab", ""), [0.0]
        self.jobs[tab] = job

        def progress(fraction: float) -> None:
            if self.jobs[tab] is not job:
                raise Refusal(HTTPStatus.CONFLICT, "the plan has changed since")
            job[0] = fraction

        key = digest(repr(design).encode())
        self.results[key] = self.results.get(key) or self.studio.picture(design, progress)
        self.results.move_to_end(key)
        while len(self.results) > RESULTS:
            self.results.popitem(last=False)
        return as_json({"result": key})

    def window(self, query: Query, shape: tuple[int, ...]) -> tuple[Box, int]:
        names = ("top", "bottom", "left", "right", "step")
        top, bottom, left, right, step = (number(int, query.get(name)) for name in names)
        box = slice(top, bottom), slice(left, right)
        on_site = 0 <= top < bottom <= shape[0] and 0 <= left < right <= shape[1]
        if not (on_site and 0 < step <= BLOCK and max(shape_of(box, step)) <= MAX_VIEW):
            raise InputError("the view is off the site, or too large")
        return box, step

    def view(self, query: Query) -> Reply:
        site = self.studio.site(
            self.store.path(query.get("site", "")), metres_of(query.get("metres"))
        )
        box, step = self.window(query, site.shape)
        if "result" not in query:
            return as_png(photo_view(site, box, step))
        if not (overlay := self.results.get(query["result"])):
            raise Refusal(HTTPStatus.GONE, "this picture has to be made again")
        return as_png(overlay.view(box, step))

    def export(self, query: Query, body: bytes) -> Reply:
        """Make a file from the plan as it is now. The browser then fetches it straight to disk."""
        design, what = self.design(query, body), query.get("what")
        site, folder = self.studio.site(design.path, design.metres), Path(self.scratch.name)
        key = digest(repr((design, query)).encode())
        if what == "plan":
            (path := folder / f"{key}.geojson").write_text(self.studio.geojson(design))
        elif what == "sheet":
            box, step = self.window(query, site.shape)
            self.studio.save_sheet(design, box, step, path := folder / f"{key}.png")
        else:
            self.studio.save(design, path := folder / f"{key}.{'tif' if site.raster else 'png'}")
        self.files.pop(key, None)
        self.files[key] = path
        while len(self.files) > DOWNLOADS:
            self.files.popitem(last=False)[1].unlink()
        return as_json({"file": key, "suffix": path.suffix})

    def file(self, query: Query) -> Reply:
        if not (path := self.files.get(query.get("file", ""))):
            raise Refusal(HTTPStatus.GONE, "this file has to be saved again")
        return path, "application/octet-stream"
