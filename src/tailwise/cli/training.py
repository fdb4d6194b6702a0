"""The commands that train, evaluate, and try plans."""

import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import tailwise
from tailwise.cli.flags import Json, command
from tailwise.cli.printing import show_result
from tailwise.options import POOL, Option, PlanName, PoolFolder
from tailwise.training import recipe as recipes

STOPPED = 128 + signal.SIGTERM
ACCURACIES = {"top1": "top-1", "top5": "top-5", "class_mean": "mean over classes"}

Changes = Annotated[
    list[str] | None,
    Option("Change a setting: lr=1e-3, stages.2.size=224.", "NAME=VALUE", repeated=True),
]


@command("tailwise train --recipe clip-tiny --out run --set batch=128", options_of="tailwise:train")
def train(set: Changes = None, json: Json = False, **options: Any) -> None:
    """Train a model from a plan, alone or under torchrun. Run it again to resume."""
    done = tailwise.train(settings=dict(map(recipes.parsed, set or [])), **options)
    if done.pop("rank") == 0:
        seen = f"{done['samples']:,} samples of {done['plan']}, at a loss of {done['loss']:.3f}"
        lines = [f"Stopped after {seen}. The same command goes on."]
        if done["model"]:
            advice = f"Try it with: tailwise eval {options['out']} SOURCE"
            lines = [f"Trained on {seen}.", advice, f"Model: {done['model']}"]
        show_result(done, json, *lines)
    raise typer.Exit(0 if done["model"] else STOPPED)


@command(
    "torchrun --nproc-per-node 8 -m tailwise open-clip --pool pool -- --model ViT-B-16 --epochs 6 "
    "--name first",
    name="open-clip",
    passes_flags_on=True,
)
def open_clip(flags: list[str], pool: PoolFolder = POOL, plan: PlanName = None) -> None:
    """Run open_clip's own trainer from a plan. The flags after -- are open_clip's."""
    from tailwise.api.open_clip_run import train

    raise typer.Exit(train(Path(pool), plan, flags))


@command(
    "tailwise eval run imagenet/val", options_of="tailwise.api.training:EvaluateJob", name="eval"
)
def evaluate(json: Json = False, **options: Any) -> None:
    """Zero-shot accuracy for head, middle and tail classes, and image-text retrieval."""
    done = tailwise.evaluate(**options)
    show_result(done, json, *_evaluation(done))


def _evaluation(done: dict[str, Any]) -> Iterator[str]:
    yield f"Samples    {done['samples']:,}"
    if found := done.get("accuracy"):
        figures = ", ".join(f"{word} {found[name]:.1f}" for name, word in ACCURACIES.items())
        among = f" among {found['competing']:,}" if found["competing"] > found["classes"] else ""
        yield f"Accuracy   {figures}; {found['classes']:,} classes{among}"
        thirds = ", ".join(f"{n} {found[n]:.1f}" for n in ("head", "middle", "tail") if n in found)
        yield f"           {thirds or 'For head and tail, give a --pool of unequal classes.'}"
    if found := done.get("retrieval"):
        for side in "text", "image":
            figures = ", ".join(f"R@{k} {found[f'{side}_r{k}']:.1f}" for k in (1, 5, 10))
            yield f"{f'Find {side}':<11}{figures}"


@command("tailwise trial default flatter --eval imagenet/val", options_of="tailwise:trial")
def trial(json: Json = False, **options: Any) -> None:
    """Compare plans with uniform sampling in minutes, by small probes on the stored vectors."""
    done = tailwise.trial(*options.pop("plans", []), **options)
    (first, *others), metric = done["plans"], "accuracy" if done["target"] == "label" else "recall"
    names = [f"{plan['plan']} ({plan['method']})" for plan in others]
    width = max(map(len, [first["plan"], *names])) + 3
    lines = [
        f"{'':{width}}{f'{metric}, all':<26}rarest third",
        f"{first['plan']:{width}}{first['all']['mark']:<26.1f}{first['rare']['mark']:.1f}",
        *(
            f"{name:{width}}{_improvement(plan['all']):<26}{_improvement(plan['rare'])}"
            for name, plan in zip(names, others, strict=True)
        ),
        "",
        f"Probes saw {done['samples']:,} samples, under {done['seeds']} seeds. An improvement over "
        f"{first['plan']} has its 95% interval; ~ marks one within the noise.",
    ]
    show_result(done, json, *lines)


def _improvement(found: dict[str, Any]) -> str:
    noisy = "" if found["clear"] else " ~"
    return f"{found['mark']:<4.1f}  {found['lead']:+.1f} ± {found['noise']:.1f}{noisy}"
