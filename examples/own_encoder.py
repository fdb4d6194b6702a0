"""Curate with an encoder of your own: any object with a method `encode`.

python examples/own_encoder.py photos/ --pool own-pool
"""

import argparse

import timm
import torch
from PIL import Image

import tailwise


class TimmEncoder:
    picture_size = 256  # large JPEGs are decoded no larger than needed

    def __init__(self, name: str) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = timm.create_model(name, pretrained=True, num_classes=0).eval().to(self.device)
        self.transform = timm.data.create_transform(
            **timm.data.resolve_model_data_config(self.model)
        )

    def encode(self, pictures: list[Image.Image]) -> torch.Tensor:
        pixels = torch.stack([self.transform(picture) for picture in pictures])
        return self.model(pixels.to(self.device))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--pool", default="pool")
    args = parser.parse_args()

    pool = tailwise.curate(args.sources, pool=args.pool, encoder=TimmEncoder("resnet18.a1_in1k"))
    print(f"Vectors of shape {pool.vectors().shape}. {pool.plan()}")
