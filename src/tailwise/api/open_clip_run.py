"""Running open_clip's own trainer from a plan, and keeping a run on the version it began with."""

from argparse import Namespace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tailwise.api.pool import Pool
from tailwise.errors import needing, notice, require
from tailwise.feed import run_record
from tailwise.feed.captions import require_texts
from tailwise.feed.cursor import Cursor
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan, with_pictures


def train(folder: Path, wanted: str | None, flags: list[str]) -> int:
    """`flags` are open_clip's. The result is the exit code."""
    pool = Pool(folder)
    with needing("open-clip"):
        from open_clip_train import main
        from open_clip_train.distributed import broadcast_object, is_master

        from tailwise.feed.open_clip_data import TrainData

    # open_clip refuses a name that was used before, so mistakes are caught before it starts.
    asked = main.parse_args(flags)
    plan = run_record.plan_of(Snapshot.open(pool.path), wanted, _record(asked))
    _check(plan, asked)
    Cursor(with_pictures(plan, "open_clip"), asked.batch_size, None, None)  # refuses a huge batch
    their_data = main.get_data

    def get_data(args: Namespace, transforms: tuple[Any, Any], **given: Any) -> dict[str, Any]:
        require(not args.use_naflex, "A plan cannot feed NaFlex batches. Use `tailwise export`.")
        # The pool may grow while the ranks start.
        agreed = (
            pool.plan(broadcast_object(args, plan.name_to_reopen)) if args.distributed else plan
        )
        if is_master(args):
            run_record.write(Path(args.logs, args.name), agreed)
        data = their_data(Namespace(**vars(args) | {"train_data": None}), transforms, **given)
        train = TrainData(agreed, args, transforms[0], given["tokenizer"], given["model_traits"])
        return {**data, "train": train}

    with patch.object(main, "get_data", get_data):
        failed = main.main([*flags, "--train-data", f"{pool.path} {plan.version}"])
    return 2 if failed else 0


def _record(args: Namespace) -> dict[str, Any] | None:
    """That of the run which is being resumed."""
    if args.resume == "latest":
        folders = [Path(args.logs, args.name)] if args.name else []
    else:
        folders = [Path(args.resume).absolute().parent.parent] if args.resume else []
    for record in filter(None, map(run_record.read, folders)):
        return record
    if args.resume not in (None, "latest"):
        notice(f"{folders[0]} has no {run_record.FILE}, so the run's own plan is unknown.")
    return None


def _check(plan: SavedPlan, args: Namespace) -> None:
    length = plan.epoch_length
    require(
        not (args.train_data or args.train_data_upsampling_factors),
        "The plan takes the place of --train-data and its upsampling factors. Leave them out, and "
        "name the pool with --pool.",
    )
    require(
        args.train_num_samples in (None, length),
        f"--train-num-samples is {args.train_num_samples}, but an epoch of {plan.version} has "
        f"{length:,}. Leave the flag out, or run `tailwise plan --samples "
        f"{args.train_num_samples}`.",
    )
    require(
        len(set(plan.epoch_lengths)) == 1,
        f"open_clip needs epochs of one length, and {plan.version} has two. Make it with --even.",
    )
    require_texts(plan)
