"""The models and the workers that the steps of one run share."""

from dataclasses import dataclass, field

from tailwise.models.loaded import Models
from tailwise.models.settings import Encoder
from tailwise.tasks import Engine, Map, local_map
from tailwise.vectors.settings import Compute


@dataclass(frozen=True, kw_only=True)
class Resources:
    """`run_models` is for tasks that use a model, and `compute` for work on stored vectors."""

    models: Models
    run_models: Map = local_map
    compute: Compute = field(default_factory=Compute)

    @staticmethod
    def of(engine: Engine, encoder: Encoder | None = None) -> "Resources":
        return Resources(
            models=Models(engine.device, gpu_workers=bool(engine.gpus), encoder=encoder),
            run_models=engine.gpus or engine.threads,
            compute=Compute(device=engine.device, run=engine.threads, gpus=engine.gpus),
        )
