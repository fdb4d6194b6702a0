"""Tasks for Ray's workers, which cannot import a test's own module."""

import os


def whereabouts(models):
    return os.environ["CUDA_VISIBLE_DEVICES"], models.device, os.getpid(), id(models)


def decoded_in_processes(pool):
    """The batches' sizes in two parts, and how many sets of processes decoded them."""
    import multiprocessing

    from tailwise.columns.view import View
    from tailwise.images.framing import Framing
    from tailwise.sources.picture_bytes import read_pictures
    from tailwise.steps.decoding import Decoder, DecodingProcesses
    from tailwise.store.snapshot import Snapshot

    pictures = read_pictures(View(Snapshot.open(pool)))
    batches = [dict(enumerate(pictures[start : start + 16])) for start in (0, 16, 32)]
    decode = DecodingProcesses(Decoder([Framing(size=8, shorter_side=8, resample=3)]), 1, "spawn")
    sizes, children = [], set()
    for part in batches[:2], batches[2:]:
        sizes.append([len(frames[0]) for frames, _, _ in decode(part)])
        children.update(child.pid for child in multiprocessing.active_children())
    return *sizes, len(children)
