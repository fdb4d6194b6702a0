"""Time the caption check and the captioner, beside the same models in transformers.

python benchmarks/cleaning.py PHOTOS

Each photo's caption is the peer's own. Loading is left out, and each runs once.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from machine import distance, operations_of
from PIL import Image

from tailwise.devices import fastest_dtype, one_core_per_thread
from tailwise.images.framing import framed, within
from tailwise.models import captions
from tailwise.models.loaded import Models
from tailwise.models.settings import PAIR_ENCODER, CleanSettings
from tailwise.tasks import local_map

BATCH, DTYPE = 8, fastest_dtype(torch.device("cpu"))


def timed(name, work, items):
    started = time.perf_counter()
    result = work(items)
    seconds = time.perf_counter() - started
    print(f"{name}: {len(items) / seconds:.2f}/s", flush=True)
    return result, seconds


def batches(items, size=BATCH):
    return [items[start : start + size] for start in range(0, len(items), size)]


def plain_captioner():
    name = CleanSettings.captioner
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=DTYPE)
    processor.image_processor.size = processor.image_processor.max_image_size
    content = [{"type": "image"}, {"type": "text", "text": captions.PROMPT}]
    chat = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)

    def caption(paths):
        images = [[Image.open(path).convert("RGB")] for path in paths]
        inputs = processor(images=images, text=[prompt] * len(paths), return_tensors="pt")
        tokens = model.generate(**inputs.to(DTYPE), max_new_tokens=captions.MAX_TOKENS)
        return processor.batch_decode(tokens[:, inputs.input_ids.shape[1] :], True)

    return lambda paths: [text for some in batches(paths, 2 * BATCH) for text in caption(some)]


def plain_check(dtype):
    processor = transformers.AutoProcessor.from_pretrained(PAIR_ENCODER)
    model = transformers.AutoModel.from_pretrained(PAIR_ENCODER, dtype=dtype)

    @torch.inference_mode()
    def score(pairs):
        images, texts = [Image.open(p).convert("RGB") for p, _ in pairs], [t for _, t in pairs]
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        found = model(**processor(images=images, text=texts, **options).to(dtype))
        return (found.image_embeds.float() * found.text_embeds).sum(1).numpy()

    return lambda pairs: np.concatenate([score(some) for some in batches(pairs)])


def own_check(encoder, pairs):
    def encode(some):
        torch.init_num_threads()
        frames = [framed(path.read_bytes(), [encoder.framing])[0] for path, _ in some]
        return encoder(torch.from_numpy(np.stack(frames))).float().numpy()

    with one_core_per_thread() as cores:
        pictures = np.concatenate([*local_map(encode, batches(pairs, 2), threads=cores)])
    return (pictures * encoder.captions([text for _, text in pairs])).sum(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--pictures", type=int, default=32)
    args, models = parser.parse_args(), Models("cpu")
    paths = sorted(args.photos.rglob("*.[jJ][pP]*[gG]"))
    paths = paths[:: len(paths) // args.pictures][: args.pictures]
    readers = [partial(within, path.read_bytes(), captions.PICTURE_SIDE) for path in paths]
    captioner, check = plain_captioner(), plain_check(DTYPE)
    theirs, _ = timed("captions, transformers", captioner, paths)
    ours, seconds = timed("captions, tailwise", models.captioner(CleanSettings(), None), readers)
    ours = [text if isinstance(text, str) else "" for text in ours]
    operations = len(paths) * operations_of(lambda: captioner(paths[:1]))
    print(distance("the captioner's products", operations, seconds))
    pairs = [
        (path, captions.plain(text) + " " * copy)  # equal texts would be encoded once
        for copy, texts in enumerate([theirs, ours, theirs, ours])
        for path, text in zip(paths, texts, strict=True)
    ]
    timed("check, transformers", check, pairs)
    own = partial(own_check, models.pair(PAIR_ENCODER, None))
    scores, seconds = timed("check, tailwise", own, pairs)
    operations = len(pairs) * operations_of(lambda: check(pairs[:1]))
    print(distance("the encoders' products", operations, seconds))
    exact = plain_check(torch.float32)(pairs[: 2 * len(paths)])
    print(f"scores differ from float32's by {np.abs(scores[: len(exact)] - exact).mean():.4f}")
    print("mean scores of their captions and ours:", exact.reshape(2, -1).mean(1).round(4))


if __name__ == "__main__":
    main()
