import shutil

import pytest
from making import damage, part_files, picture, pictures, quiet_plan, run, write_folder, write_shard

import tailwise
from tailwise import Dataset, Loader, TailwiseError
from tailwise.store.files import size_of


def test_verify_passes_a_sound_pool_and_names_a_changed_source(tmp_path, pool):
    assert "40 pictures; all is well" in run("verify", cwd=tmp_path).stdout
    damage(tmp_path / "a.tar", picture(7))
    done = run("verify", cwd=tmp_path)
    assert done.returncode == 1
    assert "a.tar: 1 of 40 pictures fail. 7 in" in done.stdout


@pytest.mark.parametrize("harm", ["lost", "cut", "vector", "members"])
def test_verify_finds_damage_in_the_pools_own_files(pool, harm):
    path = pool.path / part_files(pool, "image_vectors")[0]
    path = next(pool.path.glob("parts/plan-members-*")) if harm == "members" else path
    data = path.read_bytes()
    path.unlink()
    if harm != "lost":
        path.write_bytes(data[:-4] + b"\x39" * 4 * (harm != "cut"))
    (problem,) = tailwise.verify(pool)["problems"]
    assert path.name in problem
    assert ("default@1" in problem) == (harm == "members")


def test_verify_opens_pictures_only_when_asked(tmp_path):
    pool = tailwise.add(write_folder(tmp_path / "a", {"x.jpg": "<html>"}), pool=tmp_path / "pool")
    assert not tailwise.verify(pool)["problems"]
    assert "not a picture" in tailwise.verify(pool, decode=True)["problems"][0]


def test_relocate_moves_tars_folders_tables_and_old_plans_after_a_check(tmp_path):
    files = {"photos/a.jpg": picture(1), "set/b.jpg": picture(2), "set/b.csv": "path,text\nb.jpg,x"}
    old = write_folder(tmp_path / "old", files)
    sources = [write_shard(old / "a.tar", [0]), old / "photos", old / "set/b.csv"]
    pool = tailwise.add(sources, pool=tmp_path / "pool")
    with pytest.warns(tailwise.TailwiseWarning, match="not been opened"):
        plan = tailwise.make_plan(pool, method="random", fraction=1)
    loader = Loader(plan, 3, 8, workers=0)
    shutil.move(old, tmp_path / "new")
    write_shard(tmp_path / "wrong/a.tar", [5])
    with pytest.raises(TailwiseError, match="is another picture there"):
        tailwise.relocate(old, tmp_path / "wrong", pool)
    assert "3 sources" in run("relocate", "old", "new", cwd=tmp_path).stdout
    assert pictures(pool) == [picture(n) for n in range(3)]
    assert sorted(next(iter(loader)).rows.tolist()) == [0, 1, 2]
    assert len(tailwise.add(tmp_path / "new/set/b.csv", tmp_path / "new/a.tar", pool=pool)) == 3


def test_prune_frees_old_versions_and_never_reuses_their_numbers(tmp_path):
    for n in range(10):
        newest = quiet_plan(write_shard(tmp_path / f"{n}.tar", [n]), method="random", fraction=1)
    pool = tailwise.Pool(tmp_path / "pool")
    running, before = Dataset(pool.plan("default@3")), size_of(pool.path)
    done = tailwise.prune(pool=pool, keep=2)
    assert done == {
        "deleted": [f"default@{n}" for n in range(1, 9)],
        "freed_bytes": before - size_of(pool.path),
    }
    assert done["freed_bytes"] > before / 2
    assert [running[row][1] for row in sorted(running.plan.epoch(1))] == [
        f"caption {n}" for n in range(3)
    ]
    assert "Deleted default@10," in run("prune", newest.version, cwd=tmp_path).stdout
    assert quiet_plan(tmp_path / "0.tar").version == "default@11"
    assert not tailwise.verify(pool)["problems"]
    with pytest.raises(TailwiseError, match="has no plan 'default@1'"):
        tailwise.prune("default@9", "default@1", pool=pool)
    assert pool.plan("default@9").pool_rows == 9
