"""Reading a pool of format 1 as one of format 2. The first command that writes to it upgrades it.

Format 1 had other names for its columns, and each stage had a rule of its own for what was out of
date. Those rules are applied here once, to give each step the inputs that say the same.
"""

import json
import uuid
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns import inputs
from tailwise.columns.inputs import ACCEPTED, KEPT, USABLE
from tailwise.columns.rules import Rules
from tailwise.mapped import map_file
from tailwise.progress import progress
from tailwise.store.checksums import DamagedFile, checksum
from tailwise.store.files import EXPORTS, PARTS, write_table
from tailwise.store.manifest import MANIFEST, Column, Manifest, Part, StepRecord, Version
from tailwise.store.plan_records import PlanRecord, all_versions
from tailwise.store.schemas import LOOKUPS
from tailwise.store.snapshot import Snapshot

Json = dict[str, Any]

NEW_NAMES = {
    "fields": "metadata",
    "image": "image_vectors",
    "pictures": "picture_problems",
    "pair_image": "pair_image_vectors",
    "pair_text": "caption_vectors",
    "fits": "caption_scores",
    "clean": "recaption_places",
    "new_text": "recaption_vectors",
    "refits": "recaption_scores",
    "score": "arrivals",
    "accepted": "arrival_order",
    "cluster": "clusters",
}
NEVER = -1  # a generation that no column has


def manifest(root: Path, record: Json) -> Manifest:
    old = _OldPool(root, record["columns"])
    asked = _with_auto(record["asked"])
    return replace(old.with_inputs(), plans=record["plans"], asked=asked, deleted=record["deleted"])


def plan_record(pool: Snapshot, file: str) -> PlanRecord:
    record = pool.file(file)
    facts, settings = dict(record["facts"]), record["settings"]
    read, asked = facts.pop("inputs"), facts.pop("asked")
    versions = dict.fromkeys(KEPT, Version(NEVER, 0))
    if pool.manifest.id is None:  # the pool is still as that release left it
        columns = json.loads((pool.root / MANIFEST).read_bytes())["columns"]
        versions = _OldPool(pool.root, columns).plan_inputs(read, settings, facts)
    facts["without_text"] = min(facts["without_caption"], facts["without_label"])  # at most
    return PlanRecord(
        asked=_with_auto(asked),
        settings={name: own for name, own in settings.items() if not name.startswith("auto_")},
        fingerprint=record["fingerprint"],
        arrays=record["arrays"],
        pins=_OldPool(pool.root, record["pins"]).manifest,
        inputs=versions,
        facts={name: own for name, own in facts.items() if name != "traits_from"},
    )


def upgraded(pool: Snapshot) -> Manifest:
    """No column's file is renamed, so the checksums of the old ones go into the manifest."""
    paths = [*pool.root.glob(f"{PARTS}/*-*"), *pool.root.glob(f"{EXPORTS}/*.json")]
    checksums = {}
    with progress("Upgrading the pool", len(paths), "files") as advance:
        for path in paths:
            with suppress(OSError):  # `verify` will name it
                checksums[str(path.relative_to(pool.root))] = checksum(map_file(path))
            advance(1)
    plans = {name: dict(versions) for name, versions in pool.manifest.plans.items()}
    for version, file in all_versions(pool.manifest):
        name, _, number = version.partition("@")
        with suppress(DamagedFile):
            plans[name][number] = plan_record(pool, file).write(pool.root, name)
    columns = pool.manifest.columns | ({"samples": _samples(pool)} if pool.rows else {})
    identity = uuid.uuid4().hex
    return replace(pool.manifest, id=identity, checksums=checksums, columns=columns, plans=plans)


def _samples(pool: Snapshot) -> Column:
    """Format 1 took no classes from the paths in a tar or a table. Those are still read so."""
    column, samples = pool.column("samples"), pool.samples
    labelled = pc.unique(samples["source"].filter(samples["label"].is_valid())).to_pylist()
    sources = pool.lookup("sources").to_pylist()
    for number, source in enumerate(sources):
        settings = _without_default_split(json.loads(source["settings"]))
        settings["folder_classes"] = source["kind"] == "folder" or number in labelled
        source["settings"] = json.dumps(settings)
    file = write_table(pool.root, "sources", pa.Table.from_pylist(sources, LOOKUPS["sources"]))
    return replace(column, files=column.files | {"sources": file})


def _without_default_split(settings: Json) -> Json:
    """Format 1 recorded the split "train" whether or not the user had named it."""
    return settings | {"split": None} if settings.get("split") == "train" else settings


def _with_auto(settings: Json) -> Json:
    """Format 1 spelt "auto" as None, or with a second setting."""
    settings = dict(settings)
    for name, switch in ("alpha", "auto_alpha"), ("max_repeat", "auto_repeat"):
        if settings.pop(switch, False):
            settings[name] = "auto"
    unset = (name for name in ("clusters", "merge", "delta") if settings.get(name, 0) is None)
    return settings | dict.fromkeys(unset, "auto")


class _OldPool:
    """`manifest` has the columns and each step's settings and state, but no inputs yet."""

    def __init__(self, root: Path, columns: Json) -> None:
        self._made_by = {name: column["made_by"] for name, column in columns.items()}
        new = {
            NEW_NAMES.get(name, name): Column(
                parts=tuple(Part(**part) for part in column["parts"]), files=column["files"]
            )
            for name, column in columns.items()
        }
        if "caption_scores" in new and not self.made_by("fits").get("given"):
            new["pair_problems"] = new["caption_scores"]  # its files have that field too
        self.manifest = Manifest(columns=new, steps=self._steps())
        self._pool = Snapshot(root, self.manifest)

    def made_by(self, column: str) -> Json:
        return dict(self._made_by.get(column, {}))

    def _steps(self) -> dict[str, StepRecord]:
        steps: dict[str, StepRecord] = {}

        def add(name: str, settings: Json | None = None, **state: Any) -> None:
            steps[name] = StepRecord(settings=_with_auto(settings or {}), state=state)

        if old := self.made_by("samples"):
            add("add", _without_default_split(old["settings"]), in_order=old.get("in order", True))
        if old := self.made_by("blocked"):
            add("withdraw", rows=old["rows"])
        if old := self.made_by("image"):
            add("embed", old.pop("settings"), **old)
        if old := self.made_by("fits"):
            settings = {"pair_encoder": old["settings"].get("encoder")}
            add("pair_encoder", settings, identity=old["identity"], revision=old.get("revision"))
            add("score_captions")
            add("score_new_captions")
        if old := self.made_by("matches"):
            add("exclude", old["settings"])
        if old := self.made_by("clean"):
            settings, derived = old["settings"], old["derived"]
            rules = {name: settings[name] for name in ("wrong_labels", "delta")}
            rules |= {"is_on": settings["clean"], "recaptioning": settings["captioner"] != "none"}
            add("clean", settings, pair_encoder=old["encoder"] or {}, **rules)
            if derived and old["encoder"] in (None, self.made_by("fits").get("identity")):
                rows = derived["pool_rows"] if derived["quick_look"] else None
                delta, pairs = derived["delta"], derived["pairs"]
                add("derive_delta", delta=delta, pairs=pairs, quick_look_rows=rows)
        if old := self.made_by("recaptions"):
            settings = dict(zip(("captioner", "model"), old["captioner"], strict=True))
            add("recaption", settings, revision=old["revision"])
        if old := self.made_by("votes"):
            add("vote", quick_look=old["quick_look"])
        if old := self.made_by("score"):
            state = {name: old[name] for name in old.keys() & {"trends", "indexed"}}
            add("gain", old["settings"], **state)
        if old := self.made_by("cluster"):
            counts = {"joined": old["joined"], "ready": old["samples"]} if "fit" in old else {}
            add("cluster", old["settings"], **old.get("fit", {}), **counts)
        return steps

    def with_inputs(self) -> Manifest:
        pool, steps, rules = self._pool, dict(self.manifest.steps), self._rules()

        def record(
            step: str, reads: tuple[str, ...], writes: str, finished: bool, stale: bool = False
        ) -> None:
            if step in steps:
                read, columns = self._versions(reads, stale), tuple(writes.split())
                steps[step] = replace(steps[step], inputs=read, writes=columns, finished=finished)

        def is_whole(column: str, like: str = "samples") -> bool:
            return pool.column(column).rows == pool.column(like).rows

        record("embed", ("samples",), "image_vectors picture_problems", is_whole("image_vectors"))
        is_scored = is_whole("caption_scores")
        if self.made_by("fits").get("given"):
            record("pair_encoder", (), "caption_vectors", True)
            reads: tuple[str, ...] = ("image_vectors", "caption_vectors", "captions")
            record("score_captions", reads, "caption_scores", is_scored)
        else:
            record("pair_encoder", ("samples",), "pair_image_vectors pair_problems", is_scored)
            reads = ("pair_image_vectors", "captions")
            record("score_captions", reads, "caption_scores caption_vectors", is_scored)
        record("exclude", ("image_vectors",), "matches", is_whole("matches"))
        record("derive_delta", ("caption_scores",), "", True)
        record("recaption", (), "recaptions recaption_places", True)
        reads, is_scored = (
            ("recaptions", "pair_image_vectors"),
            is_whole("recaption_scores", "recaptions"),
        )
        record("score_new_captions", reads, "recaption_scores recaption_vectors", is_scored)

        losses, excluding = self.made_by("votes").get("absent", (None, None))
        reads, stale = ("image_vectors", "labels", *USABLE), excluding != rules["excluding"]
        record("vote", reads, "votes", is_whole("votes"), stale)
        if "vote" in steps and losses != self._extent()["losses"]:
            steps["vote"].inputs["removals"] = Version(0, 0)

        old, reads = (
            self.made_by("score"),
            ("image_vectors", "caption_vectors", "labels", *ACCEPTED),
        )
        encoders = [self.made_by(name).get("identity") for name in ("image", "fits")]
        extent = self._extent("samples", "image") | {"scored": pool.column("gains").rows}
        stale = old.get("rules") != rules | {"encoders": encoders}
        record("gain", reads, "gains arrivals arrival_order", old.get("inputs") == extent, stale)
        if old.get("losses") == extent["losses"]:
            steps["gain"].state["removals"] = inputs.version(pool, "removals").extent

        old, cosine = self.made_by("cluster"), Rules.of(pool).duplicate_cosine
        has_texts = old.get("settings", {}).get("text_weight")
        reads = ("image_vectors", *KEPT, *(["caption_vectors"] if has_texts else []))
        own = {"duplicates": cosine or False, "text": encoders[1] if has_texts else None}
        record(
            "cluster", reads, "clusters", bool(old.get("finished")), old.get("rules") != rules | own
        )
        if old and old.get("inputs") != self._extent("image", *(["gains"] if cosine else [])):
            steps["cluster"].inputs["samples"] = Version(0, 0)
        return replace(self.manifest, steps=steps)

    def plan_inputs(self, read: Json, settings: Json, facts: Json) -> dict[str, Version]:
        def files(column: str) -> list[str]:
            return [part.file for part in self._pool.column(column).parts]

        now = self._extent("samples") | self._rules()
        now["no duplicates"] = Rules.of(self._pool).drops_duplicates
        is_same = now.items() <= read.items()
        own = {"clusters": read.get("clusters"), "caption_scores": read.get("scores")}
        own["gains"] = (
            facts["traits_from"] if settings["method"] == "concepts" else read.get("gains")
        )
        names = [name for name, then in own.items() if then is not None]
        is_same &= all(own[name] == files(name) for name in names)
        if (filtered := read.get("filtered")) is not None:
            columns = [n for n in ("metadata", "clusters", "gains") if {*files(n)} & {*filtered}]
            is_same &= {*filtered} == {file for name in columns for file in files(name)}
            names += [*columns, "caption_scores"]
        return self._versions((*KEPT, "captions", "labels", *names), not is_same)

    def _versions(self, names: tuple[str, ...], stale: bool) -> dict[str, Version]:
        if stale:
            return dict.fromkeys(names, Version(NEVER, 0))
        return inputs.versions(self._pool, names)

    def _rules(self) -> Json:
        rules, cleaning = Rules.of(self._pool), None
        if rules.cleaning:
            cleaning = {n: getattr(rules, n) for n in ("delta", "recaptioning", "wrong_labels")}
            editions = [self.made_by(name).get("edition", 0) for name in ("recaptions", "votes")]
            cleaning["editions"] = editions
        return {"cleaning": cleaning, "excluding": self.made_by("matches")}

    def _extent(self, *columns: str) -> Json:
        pool, names = self._pool, (*columns, "pictures", "fits", "matches", "refits", "votes")
        ranges = pool.lookup("sources")["ranges"].to_pylist()
        missing = [ranges[number] for number in pool.missing_sources if ranges[number]]
        gone = pool.column("retired").rows + self.made_by("blocked").get("rows", 0)
        lengths = {name: pool.column(NEW_NAMES.get(name, name)).rows for name in names}
        return lengths | {"losses": [gone, zlib.crc32(repr(missing).encode())]}
