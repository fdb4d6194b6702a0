"""The training loop: one stage of a recipe, from its start or from its checkpoint."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from tailwise.devices import attention_for_training, fastest_dtype
from tailwise.errors import TailwiseError, require
from tailwise.feed.batch import Batch
from tailwise.feed.loader import Loader
from tailwise.progress import progress
from tailwise.training import checkpoint
from tailwise.training.gradients import Gradients
from tailwise.training.metrics import Metrics
from tailwise.training.objective import Objective
from tailwise.training.ranks import Ranks
from tailwise.training.recipe import Recipe, Stage
from tailwise.versions.saved_plan import SavedPlan

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MOST_SCALE = math.log(100)


@dataclass(frozen=True)
class Loop:
    recipe: Recipe
    plan: SavedPlan
    out: Path
    ranks: Ranks
    stop: threading.Event

    def checkpoint_of(self, number: int) -> Path:
        return self.out / f"checkpoint-{number}.safetensors"

    def run(self, number: int, model: Objective) -> bool:
        """Train stage `number`, counted from 1. False if it was told to stop before the end."""
        recipe, ranks, stage = self.recipe, self.ranks, self.recipe.stages[number - 1]
        model.to(ranks.device).train()
        optimiser, loader = _optimiser(model, recipe), self._loader(number, model)
        dtype = DTYPES.get(recipe.precision) or fastest_dtype(ranks.device)
        gradients, done = Gradients(model, ranks, dtype, stage.micro_batch), 0
        if (path := self.checkpoint_of(number)).exists():
            facts = checkpoint.load(path, model, optimiser)
            loader.load_state_dict(facts["loader"])
            gradients.scaler.load_state_dict(facts["scaler"] or gradients.scaler.state_dict())
            done = facts["step"]
        earlier = recipe.stages[: number - 1]
        first, seen = sum(s.steps for s in earlier), sum(s.steps * s.batch for s in earlier)
        saved, note = time.monotonic(), ""
        with (
            attention_for_training(ranks.device, dtype),
            closing(Metrics(self.out, ranks, first + done)) as metrics,
            progress(
                f"Stage {number}",
                stage.steps * stage.batch,
                "samples",
                done * stage.batch,
                shown=not ranks.rank,
            ) as advance,
        ):
            batches = metrics.waiting_for(_endless(loader))
            for step, batch in zip(range(done + 1, stage.steps + 1), batches, strict=False):
                lr = learning_rate(stage, step)
                with explaining_errors(recipe) if step == done + 1 else nullcontext():
                    metrics.add(gradients(batch, (recipe.seed, number, step)))
                self._update(model, optimiser, gradients.scaler, lr)

                due = time.monotonic() - saved >= 60 * recipe.save_minutes
                stopping, due = ranks.summed(torch.tensor([self.stop.is_set(), due]).int()).tolist()
                if stopping or due or step % recipe.log_steps == 0 or step in (1, stage.steps):
                    place = {"step": first + step, "stage": number, "epoch": loader.epoch}
                    line = metrics.write(
                        stage.batch, **place, samples=seen + step * stage.batch, lr=lr
                    )
                    require(
                        math.isfinite(line["loss"]),
                        f"The loss is {line['loss']} by step {step:,} of stage {number}. Start a "
                        "new run with a lower lr, a longer warmup, or max_norm=1.",
                    )
                    note = f"loss {line['loss']:.3f}, waiting for data {line['waiting']:.0%}"
                advance(stage.batch, note)
                if (stopping or due) and step < stage.steps:
                    facts = {
                        "step": step,
                        "loader": loader.state_dict(),
                        "scaler": gradients.scaler.state_dict(),
                    }
                    ranks.by_first(partial(checkpoint.save, path, model, optimiser, facts))
                    saved = time.monotonic()
                    if stopping:
                        return False
        return True

    def _loader(self, number: int, model: Objective) -> Loader:
        """A stage begins with the first epoch that no earlier one has touched."""
        stage, ranks = self.recipe.stages[number - 1], self.ranks
        loader = Loader(
            self.plan,
            stage.batch // ranks.count,
            stage.size,
            scale=stage.scale,
            tokenizer=model.tokenizer,
            template=self.recipe.template,
            rank=ranks.rank,
            world_size=ranks.count,
            workers=None if self.recipe.workers < 0 else self.recipe.workers,
        )
        shortest = min(self.plan.epoch_lengths)
        earlier = self.recipe.stages[: number - 1]
        loader.set_epoch(sum(math.ceil(s.steps / (shortest // s.batch)) for s in earlier))
        return loader

    def _update(
        self,
        model: Objective,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler,
        lr: float,
    ) -> None:
        for group in optimiser.param_groups:
            group["lr"] = lr
        if self.recipe.max_norm:
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(model.parameters(), self.recipe.max_norm)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        for scale in model.temperature()[:1]:
            scale.data.clamp_(0, MOST_SCALE)


@contextmanager
def explaining_errors(recipe: Recipe) -> Iterator[None]:
    """What goes wrong in building a model, or in its first step, comes from the recipe."""
    try:
        yield
    except TailwiseError:
        raise
    except (TypeError, ValueError, LookupError, AssertionError, RuntimeError, OSError) as error:
        raise TailwiseError(
            f"The model cannot be built or run ({error}). Check the recipe's model "
            f"{recipe.pretrained or recipe.model} and any tokenizer that it fetches, and its "
            "config, size, masks and micro_batch."
        ) from error


def learning_rate(stage: Stage, step: int) -> float:
    """A linear rise, over at most half the stage, then half a cosine. Steps count from 1."""
    rising = min(stage.warmup // stage.batch, stage.steps // 2)
    if step <= rising:
        return stage.lr * step / rising
    return stage.lr * (1 + math.cos(math.pi * (step - 1 - rising) / (stage.steps - rising))) / 2


def _optimiser(model: Objective, recipe: Recipe) -> torch.optim.Optimizer:
    """Gains, biases, and class and position embeddings do not decay."""
    groups: dict[bool, list[torch.Tensor]] = {True: [], False: []}
    for name, parameter in model.named_parameters():
        groups[
            parameter.ndim > 1 and not re.search("pos(ition)?(al)?_emb|cls_token|class_emb", name)
        ].append(parameter)
    settings = [
        {"params": own, "weight_decay": recipe.weight_decay * on} for on, own in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=recipe.betas, eps=1e-6, fused=True)


def _endless(loader: Loader) -> Iterator[Batch]:
    while True:
        yield from loader
