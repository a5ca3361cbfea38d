"""The sites that the page has opened and the work on each, in a folder that outlives the server."""

import hashlib
import json
import re
import shutil
import threading
from pathlib import Path
from typing import Any

from updiff.common.files import write_text
from updiff.errors import InputError

Work = dict[str, Any]  # "time" in milliseconds, "plan", and "past": earlier plans, for Undo


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


class Store:
    """A site is a folder: `site.json` says where its image is, and `work.json` has its plan."""

    def __init__(self, root: Path) -> None:
        self.root, self.writing = root, threading.Lock()

    def file(self, site: str, name: str) -> Path:
        if not re.fullmatch("[0-9a-f]{16}", site):
            raise InputError("there is no such site")
        return self.root / site / f"{name}.json"

    def read(self, site: str, name: str) -> Any:
        try:
            return json.loads(self.file(site, name).read_bytes())
        except FileNotFoundError, json.JSONDecodeError:
            return None

    def write(self, site: str, name: str, value: object) -> None:
        write_text(self.file(site, name), json.dumps(value))

    def refer(self, path: Path) -> str:
        """A site whose file stays where it is."""
        site = digest(bytes(path.resolve()))
        self.write(site, "site", str(path.absolute()))
        return site

    def keep(self, path: Path) -> str:
        """An uploaded site, with the files beside it. The same files are always the same site."""
        site = digest(*(file.read_bytes() for file in sorted(path.parent.iterdir())))
        known = self.read(site, "site")
        if not (known and Path(known).is_file()):
            folder = shutil.copytree(path.parent, self.root / site / "files", dirs_exist_ok=True)
            self.write(site, "site", str(folder.absolute() / path.name))
        return site

    def path(self, site: str) -> Path:
        if not (path := self.read(site, "site")):
            raise InputError("the server has no copy of this site; open its image again")
        return Path(path)

    def recent(self) -> list[str]:
        """The sites that have been worked on and whose files are still there, the latest first."""
        saved = sorted(self.root.glob("*/work.json"), key=lambda path: -path.stat().st_mtime)
        paths = {path.parent.name: self.read(path.parent.name, "site") for path in saved}
        return [site for site, path in paths.items() if path and Path(path).is_file()]

    def save(self, site: str, work: Work) -> None:
        """Requests may overtake each other, so the later work stays."""
        with self.writing:
            if work["time"] >= (self.read(site, "work") or work)["time"]:
                self.write(site, "work", work)
