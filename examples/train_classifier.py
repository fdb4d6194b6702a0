"""Train a small classifier from a plan, on one process or several.

python examples/train_classifier.py --pool demo-pool
torchrun --nproc-per-node 2 examples/train_classifier.py --pool demo-pool
"""

import argparse
import os

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader

import tailwise


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(ImageOps.fit(image, (32, 32)))).permute(2, 0, 1) / 127.5 - 1


def small_network(classes: int) -> nn.Module:
    layers = []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(8, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", default="pool")
    parser.add_argument("--plan", default="default")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    plan = tailwise.Pool(args.pool).plan(args.plan)
    dataset = tailwise.Dataset(plan, transform=to_tensor, target="label")
    sampler = tailwise.Sampler(plan)
    loader = DataLoader(dataset, args.batch_size, sampler=sampler, drop_last=True, num_workers=2)

    torch.manual_seed(0)
    model = small_network(len(dataset.classes))
    if distributed := "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-4)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        losses = []
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        if sampler.rank == 0:
            print(f"{plan.version} epoch {epoch}: {len(losses)} steps, loss {np.mean(losses):.3f}")
    if distributed:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
