import numpy as np
import pytest
import tiny
import torch
from colours import COLOURS, patch
from making import encoded, quiet_plan, run, write_folder, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.evaluation import prompts, scores

NAMES = list(COLOURS)


def png(n):
    return encoded(patch(n), "PNG")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Eight colours as classes, with more of the first ones for training."""
    files = {f"train/{NAMES[c]}/{i}.png": png(8 * i + c) for c in range(8) for i in range(12 - c)}
    files |= {f"test/{NAMES[n % 8]}/{n}.png": png(n) for n in range(200, 224)}
    folder = write_folder(tmp_path_factory.mktemp("colours") / "set", files)
    quiet_plan(folder, method="classes", fraction=1)
    return folder


@pytest.mark.parametrize("kind", ["clip", "blip", "classifier"])
def test_each_objective_learns_colours_from_their_labels(tmp_path, folders, kind):
    tiny.train(kind, folders.parent / "pool", tmp_path / "run", batch=32, samples=4800, lr=2e-3)
    result = tailwise.evaluate(tmp_path / "run", folders)
    assert (result["samples"], result["accuracy"]["classes"]) == (24, 8)
    assert min(result["accuracy"][name] for name in ("top1", "head", "middle", "tail")) > 60


def test_clip_benchmarks_layout_gives_names_templates_and_a_caption_a_line(tmp_path, clip):
    members = [m for n in range(8) for m in ((f"{n}.png", png(n)), (f"{n}.cls", str(7 - n)))]
    texts = [
        (f"{n}.txt", f"a {NAMES[n]} square\na {NAMES[n if n else 1]} patch\n") for n in range(8)
    ]
    write_tar(tmp_path / "test/0.tar", members + texts)
    write_tar(tmp_path / "train/0.tar", members[:2])
    files = {"classnames.txt": "\n".join(NAMES[::-1]), "test/nshards.txt": "1"}
    write_folder(tmp_path, files | {"zeroshot_classification_templates.txt": "a {c} square\n"})
    result = tailwise.evaluate(clip, tmp_path)
    assert result["accuracy"] == {
        "competing": 8,
        "classes": 8,
        "top1": 100,
        "top5": 100,
        "class_mean": 100,
    }
    assert (result["retrieval"]["captions"], result["retrieval"]["image_r1"]) == (16, 100 * 15 / 16)
    printed = run("eval", clip, tmp_path).stdout
    assert "top-1 100.0" in printed
    assert "Find image R@1 93.8" in printed


def test_numbered_classes_need_names_and_unreadable_pictures_are_counted(tmp_path, clip):
    folder = write_folder(
        tmp_path / "set", {f"{n}/a.png": png(n) for n in (1, 2)} | {"2/b.png": "<html>"}
    )
    (tmp_path / "names.txt").write_text("\r\n".join(NAMES))
    unread = "1 sample of the set cannot be read"
    with (
        pytest.warns(TailwiseWarning, match=unread),
        pytest.raises(TailwiseError, match="are numbers"),
    ):
        tailwise.evaluate(clip, folder)
    with pytest.warns(TailwiseWarning, match=unread):
        result = tailwise.evaluate(
            clip, folder, classes=tmp_path / "names.txt", templates="a {} square"
        )
    assert (result["unread"], result["accuracy"]["top1"]) == (1, 100)


def test_a_missing_label_or_a_list_in_another_order_spoils_no_figure(tmp_path, clip):
    lines = [f"{n}.png,{NAMES[n] * (n > 0)}" for n in range(8)]
    files = {"set.csv": "\n".join(["path,label", *lines]), "names.txt": "\n".join(NAMES[1:])}
    write_folder(tmp_path, files | {f"{n}.png": png(n) for n in range(8)})
    options = {"classes": tmp_path / "names.txt", "templates": "a {c} square"}
    with pytest.warns(TailwiseWarning, match="1 sample has no label"):
        assert tailwise.evaluate(clip, tmp_path / "set.csv", **options)["accuracy"]["top1"] == 100


def test_retrieval_counts_any_of_a_pictures_captions_as_a_plain_ranking_does():
    images, noise = torch.randn(2, 30, 4, generator=torch.Generator().manual_seed(0))
    owners = torch.arange(90) % 30
    texts = images[owners] + torch.cat([noise, noise.flip(0), noise.flip(1)])
    likeness, found = (images @ texts.T).numpy(), scores.retrieval(images, texts, owners)
    for k in 1, 5, 10:
        by_picture = [i in np.argsort(-row)[:k] % 30 for i, row in enumerate(likeness)]
        by_text = [i % 30 in np.argsort(-row)[:k] for i, row in enumerate(likeness.T)]
        assert (found[f"text_r{k}"], found[f"image_r{k}"]) == pytest.approx(
            (100 * np.mean(by_picture), 100 * np.mean(by_text))
        )


def test_head_and_tail_follow_labels_or_mentions_in_the_pool(tmp_path):
    texts = ["two Dogs", "a dog", "hotdog", "a cat (tabby)"]
    members = [
        m for n, text in enumerate(texts) for m in ((f"{n}.png", png(n)), (f"{n}.txt", text))
    ]
    pool = quiet_plan(write_tar(tmp_path / "a.tar", members), method="random").pinned
    counts = prompts.counts(pool, ["0", "1", "2"], ["fox (red", "dog", "cat"])
    assert counts.tolist() == [0, 2, 1]
    found = scores.accuracy(torch.tensor([[1], [1], [2], [0]]), torch.tensor([0, 1, 2, 2]), counts)
    assert [found[name] for name in ("top1", "head", "middle", "tail")] == [50, 100, 50, 0]


def test_imagenets_and_cubs_folders_get_their_names_in_words():
    assert prompts.class_names(["n01443537", "001.Black_footed_Albatross"], None) == [
        "goldfish",
        "Black footed Albatross",
    ]
    assert prompts.class_names(["1"], "imagenet") == ["goldfish"]
