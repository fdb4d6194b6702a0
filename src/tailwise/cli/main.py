"""The commands."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

import tailwise
from tailwise.cli import modelling, upkeep
from tailwise.cli import options as o
from tailwise.cli.printing import Section, show, show_result, show_samples, show_warning
from tailwise.errors import TailwiseError, inert, require

INTERRUPTED = 130  # how typer ends on Ctrl-C

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tailwise {tailwise.__version__}")
        raise typer.Exit


@app.callback(epilog="Example: tailwise curate 'shards/{000..099}.tar'")
def about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Decide what a vision-language model sees in each epoch.

    An option left out keeps the value that the pool has recorded.
    """


@app.command(epilog="Example: tailwise curate 'shards/{000..099}.tar' --clean --fraction 0.25")
def curate(
    sources: o.Sources = None,
    pool: o.Pool = None,
    limit: o.Limit = None,
    device: o.Device = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    images: o.Images = None,
    split: o.Split = None,
    image_field: o.ImageField = None,
    caption_field: o.CaptionField = None,
    label_field: o.LabelField = None,
    key_field: o.KeyField = None,
    folder_classes: o.FolderClasses = None,
    embeddings: o.Embeddings = None,
    embeddings_array: o.EmbeddingsArray = None,
    same_model: o.SameModel = False,
    encoder: o.Encoder = None,
    embed_size: o.EmbedSize = None,
    pair_encoder: o.PairEncoder = None,
    rebuild: o.Rebuild = False,
    clean: o.Clean = None,
    delta: o.Delta = None,
    captioner: o.Captioner = None,
    captioner_model: o.CaptionerModel = None,
    captioner_requests: o.CaptionerRequests = None,
    captioner_timeout: o.CaptionerTimeout = None,
    wrong_labels: o.WrongLabels = None,
    neighbours: o.Neighbours = None,
    index: o.Index = None,
    duplicates: o.Duplicates = None,
    duplicate_cosine: o.DuplicateCosine = None,
    exclude: o.Exclude = None,
    clusters: o.Clusters = None,
    merge: o.Merge = None,
    text_weight: o.TextWeight = None,
    refit: o.Refit = False,
    memory: o.Memory = None,
    name: o.Name = "default",
    method: o.Method = None,
    alpha: o.Alpha = None,
    fraction: o.Fraction = None,
    samples: o.Samples = None,
    max_repeat: o.MaxRepeat = None,
    draw: o.Draw = None,
    order: o.Order = None,
    seed: o.Seed = None,
    gain: o.Gain = None,
    raw_gain: o.RawGain = None,
    uneven: o.Uneven = None,
    where: o.Where = None,
    top: o.Top = None,
    subset: o.Subset = None,
    score: o.Score = True,
    report: o.Report = True,
    json: o.Json = False,
) -> None:
    """Add, embed, clean, score, cluster and plan. Run it again to resume, or with more sources."""
    options = o.given(locals())
    done = tailwise.curate(sources or [], pool=_pool_for(sources or embeddings, pool), **options)
    show(done, json, ~Section.PLANS, plan=name, reported=report)


@app.command(epilog="Example: tailwise demo --pool demo-pool")
def demo(pool: o.Pool = None, device: o.Device = None, json: o.Json = False) -> None:
    """Curate 1,000 built-in pictures from Open Clip Art, a fifth of them stars."""
    from tailwise.demo import clip_art

    done = clip_art.curate(pool or o.DEFAULT_POOL, device)
    show(done, json, ~Section.PLANS, "default", clip_art.stars(done), reported=True)


@app.command(epilog="Example: tailwise add 'new/*.tar'")
def add(
    sources: o.Sources = None,
    pool: o.Pool = None,
    limit: o.Limit = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    images: o.Images = None,
    split: o.Split = None,
    image_field: o.ImageField = None,
    caption_field: o.CaptionField = None,
    label_field: o.LabelField = None,
    key_field: o.KeyField = None,
    folder_classes: o.FolderClasses = None,
    embeddings: o.Embeddings = None,
    embeddings_array: o.EmbeddingsArray = None,
    json: o.Json = False,
) -> None:
    """Index sources, and give each new sample a row."""
    options = o.given(locals())
    require(sources or embeddings, "Name the sources to add, as in: tailwise add 'new/*.tar'")
    done = tailwise.add(sources or [], pool=_pool_for(sources or embeddings, pool), **options)
    show(done, json, Section.SAMPLES)


@app.command(epilog="Example: tailwise embed --encoder facebook/dinov2-base --embed-size 224")
def embed(
    pool: o.Pool = None,
    device: o.Device = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    encoder: o.Encoder = None,
    embed_size: o.EmbedSize = None,
    pair_encoder: o.PairEncoder = None,
    rebuild: o.Rebuild = False,
    embeddings: o.Embeddings = None,
    embeddings_array: o.EmbeddingsArray = None,
    same_model: o.SameModel = False,
    json: o.Json = False,
) -> None:
    """Give vectors to each row that lacks them, and drop unreadable pictures."""
    done = tailwise.embed(pool or o.DEFAULT_POOL, **o.given(locals()))
    show(done, json, Section.SAMPLES | Section.VECTORS)


@app.command(epilog="Example: tailwise clean --captioner http://localhost:8000/v1")
def clean(
    pool: o.Pool = None,
    device: o.Device = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    pair_encoder: o.PairEncoder = None,
    rebuild: o.Rebuild = False,
    delta: o.Delta = None,
    captioner: o.Captioner = None,
    captioner_model: o.CaptionerModel = None,
    captioner_requests: o.CaptionerRequests = None,
    captioner_timeout: o.CaptionerTimeout = None,
    wrong_labels: o.WrongLabels = None,
    json: o.Json = False,
) -> None:
    """Check captions and labels, and repair or drop those that are wrong. Originals are kept."""
    done = tailwise.clean(pool or o.DEFAULT_POOL, **o.given(locals()))
    show(done, json, Section.SAMPLES | Section.CLEANING)


@app.command(epilog="Example: tailwise score --duplicates drop --exclude imagenet/val")
def score(
    pool: o.Pool = None,
    device: o.Device = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    neighbours: o.Neighbours = None,
    index: o.Index = None,
    duplicates: o.Duplicates = None,
    duplicate_cosine: o.DuplicateCosine = None,
    exclude: o.Exclude = None,
    json: o.Json = False,
) -> None:
    """Score what is new about each sample, and find duplicates and matches with evaluation sets."""
    done = tailwise.score(pool or o.DEFAULT_POOL, **o.given(locals()))
    show(done, json, Section.SAMPLES | Section.GAINS)


@app.command(epilog="Example: tailwise cluster --clusters 50000 --merge 0.7")
def cluster(
    pool: o.Pool = None,
    device: o.Device = None,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    clusters: o.Clusters = None,
    merge: o.Merge = None,
    text_weight: o.TextWeight = None,
    refit: o.Refit = False,
    memory: o.Memory = None,
    seed: o.ClusterSeed = None,
    json: o.Json = False,
) -> None:
    """Cluster the samples. Later ones join the clusters, or form new ones."""
    options = o.given(locals())
    options["cluster_seed"] = options.pop("seed", None)
    show(tailwise.cluster(pool or o.DEFAULT_POOL, **options), json, Section.CLUSTERS)


@app.command(epilog="Example: tailwise plan --name flatter --alpha 0 --samples 100000")
def plan(
    pool: o.Pool = None,
    name: o.Name = "default",
    method: o.Method = None,
    alpha: o.Alpha = None,
    fraction: o.Fraction = None,
    samples: o.Samples = None,
    max_repeat: o.MaxRepeat = None,
    draw: o.Draw = None,
    order: o.Order = None,
    seed: o.Seed = None,
    gain: o.Gain = None,
    raw_gain: o.RawGain = None,
    uneven: o.Uneven = None,
    where: o.Where = None,
    top: o.Top = None,
    subset: o.Subset = None,
    json: o.Json = False,
) -> None:
    """Make a new version of a plan. Earlier versions stay as they are."""
    tailwise.make_plan(pool or o.DEFAULT_POOL, **o.given(locals()))
    show(tailwise.Pool(pool or o.DEFAULT_POOL), json, Section(0), plan=name)


@app.command(epilog="Example: tailwise status --json")
def status(pool: o.Pool = None, json: o.Json = False) -> None:
    """Show what the pool holds, and what is left to do."""
    show(tailwise.Pool(pool or o.DEFAULT_POOL), json, ~Section(0))


@app.command("report", epilog="Example: tailwise report --out for-the-team.html")
def write_report(
    pool: o.Pool = None, out: o.ReportOut = None, plan: o.PlanVersion = None, json: o.Json = False
) -> None:
    """Write one HTML file that shows what a plan does to the pool. It opens offline."""
    path = tailwise.report(pool or o.DEFAULT_POOL, out, plan=plan)
    size = path.stat().st_size
    show_result({"report": str(path), "bytes": size}, json, f"Wrote {path}: {decimal(size)}")


@app.command(epilog="Example: tailwise explain 000170412 --source 00017.tar")
def explain(key: o.Key, source: o.Source = None, pool: o.Pool = None, json: o.Json = False) -> None:
    """Show a sample's verdict, scores, neighbours, cluster and rate."""
    show_samples(tailwise.Pool(pool or o.DEFAULT_POOL).explain(key, source), json)


@app.command(epilog="Example: tailwise export --format webdataset --out shards-out --epochs 0-5")
def export(
    format: o.Format,
    out: o.Out,
    pool: o.Pool = None,
    plan: o.PlanVersion = None,
    epochs: o.Epochs = None,
    shard_size: o.ShardSize = None,
    overwrite: o.Overwrite = False,
    engine: o.Engine = None,
    ray_address: o.RayAddress = None,
    json: o.Json = False,
) -> None:
    """Write a plan in another tool's format."""
    options = o.given(locals())
    chosen = tailwise.Pool(pool or o.DEFAULT_POOL).plan(options.pop("plan", "default"))
    done = tailwise.export(chosen, **options)
    about = f"{done['samples']:,} samples of {done['plan']}, {decimal(done['bytes'])}"
    show_result(done, json, f"Wrote {done['path']}: {about}")


@app.command(
    "open-clip",
    epilog="Example: torchrun --nproc-per-node 8 -m tailwise open-clip --pool pool -- "
    "--model ViT-B-16 --epochs 6 --name first",
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def open_clip(context: typer.Context, pool: o.Pool = None, plan: o.PlanVersion = None) -> None:
    """Run open_clip's own trainer from a plan. The flags after -- are open_clip's."""
    from tailwise.pipeline.open_clip_run import train

    raise typer.Exit(train(pool or o.DEFAULT_POOL, plan, context.args))


app.add_typer(modelling.app)
app.add_typer(upkeep.app)


def _pool_for(sources: object, pool: Path | None) -> Path:
    from tailwise.demo import clip_art

    require(
        pool or not sources or not clip_art.is_in(o.DEFAULT_POOL),
        "./pool holds the demo's clip art. Delete it, or name a pool for your data with --pool.",
    )
    return pool or o.DEFAULT_POOL


def main() -> None:
    warnings.showwarning = show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # under an ASCII locale, "é" is shown as \xe9
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tailwise")
    except TailwiseError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    except OSError as error:
        remedy = "Mend that and rerun the command; finished work is kept."
        print(f"{inert(str(error))}. {remedy}", file=sys.stderr)
        sys.exit(2)
