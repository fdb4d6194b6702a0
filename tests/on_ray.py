"""Tasks for Ray's workers, which cannot import a test's own module."""

import os


def whereabouts(models):
    return os.environ["CUDA_VISIBLE_DEVICES"], models.device, os.getpid(), id(models)
