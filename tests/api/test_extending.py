"""A new method is one file, a new option one field, and a new column cannot go unaccounted."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import command, holds, run

import tailwise
from tailwise.columns import inputs
from tailwise.columns.table import COLUMNS
from tailwise.columns.view import View
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import writing

LONGEST = """
import numpy as np
import pyarrow.compute as pc

from tailwise.methods.method import Method
from tailwise.plans.plan import Plan


class Preset(Method):
    def weights(self, view, options):
        return np.asarray(pc.utf8_length(view.caption), np.float32)

    def plan(self, candidates, options):
        is_long = candidates.weights >= options.letters
        return Plan.from_strata(np.where(is_long, 0, -1), options.resolved())
"""
FIELD = '    letters: Annotated[int, Option("The fewest letters.", "N")] = 0\n'


def test_a_new_method_is_one_file_and_a_new_option_one_field(tmp_path, pool):
    package = shutil.copytree(Path(tailwise.__file__).parent, tmp_path / "copy/tailwise")
    (package / "methods/presets/long_captions.py").write_text(LONGEST)
    settings = package / "plans/settings.py"
    settings.write_text(settings.read_text().replace("    seed: ", f"{FIELD}    seed: "))

    def printed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(package.parent), "COLUMNS": "400"}
        return subprocess.check_output(command(*arguments), env=environment, text=True)

    assert all(word in printed("plan", "-h") for word in ("long-captions", "The fewest letters."))
    done = printed("curate", "--pool", pool.path, "--method", "long-captions", "--letters", "10")
    assert "15 samples an epoch (long-captions" in done
    assert "default@2: 15 samples" in printed("plan", "--pool", pool.path)


def test_a_column_that_declares_no_erasure_is_blanked(pool):
    secrets = np.arange(40) + 0x1122334455667700
    with writing(pool.path) as writer:
        writer.commit({"unknown": writer.appended("unknown", secrets)})
    tailwise.withdraw(pool, key="3")
    assert [holds(pool, secrets[row].tobytes()) for row in (3, 4)] == [False, True]


class Traced(Snapshot):
    """Notes which stored columns are looked at."""

    def column(self, name):
        vars(self).setdefault("seen", set()).add(name)
        return super().column(name)

    def generation(self, name):
        vars(self).setdefault("seen", set()).add(name)
        return super().generation(name)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_declares_every_stored_column_that_it_reads(demo, name):
    now = Snapshot.open(Path(demo["pool"]))
    actual, declared = Traced(now.root, now.manifest), Traced(now.root, now.manifest)
    COLUMNS[name].read(View(actual, [0]))
    inputs.versions(declared, (*COLUMNS[name].inputs, *inputs.KEPT))
    places = {
        "arrivals",
        "recaption_places",
        "recaption_scores",
        "votes",
    }  # behind others' versions
    assert actual.seen - places <= declared.seen


def test_curates_help_begins_with_a_few_options_and_groups_the_rest():
    first, *groups = run("curate", "--help").stdout.split("╭─")[2:]
    assert first.count("│ --") <= 8
    assert "--clean" in first
    assert {group.split()[0] for group in groups} >= {"Sources", "Cleaning", "Clustering", "Plan"}


def test_editors_and_mypy_see_each_keyword_with_its_type(tmp_path):
    assert inspect.signature(tailwise.score).parameters["neighbours"].default == 4
    lines = [
        "import tailwise",
        "tailwise.curate('a.tar', pool='p', alpha='auto', max_repeat=None, clean=True).plan()",
        "tailwise.make_plan('p', 'mine', alpah=0.5)",
        "tailwise.score(duplicates='remove')",
        "tailwise.Stream('p', neighbours='4')",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", tmp_path / "user.py", "src/tailwise/__init__.py"]
    found = subprocess.run(mypy, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = [line for line in found.stdout.splitlines() if ": error:" in line]
    assert [line.split(":")[1] for line in errors] == ["3", "4", "5"], found.stdout
    assert 'did you mean "alpha"' in errors[0]
