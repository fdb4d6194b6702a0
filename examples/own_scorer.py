"""Score each picture with a model of your own, and train on the better half.

python examples/own_scorer.py --pool demo-pool
"""

import argparse
from dataclasses import dataclass

import numpy as np

import tailwise


@dataclass
class Colourfulness:
    """A stand-in for your model. Changing `picture_size` computes the column anew."""

    picture_size: int = 64

    reads = ("picture",)
    writes = {"colourfulness": float}

    def compute(self, rows: tailwise.Rows) -> dict[str, np.ndarray]:
        size = (self.picture_size, self.picture_size)
        pixels = np.stack([np.asarray(picture.resize(size)) for picture in rows["picture"]])
        return {"colourfulness": pixels.std(axis=3).mean(axis=(1, 2))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", default="pool")
    pool = parser.parse_args().pool

    done = tailwise.compute(pool, Colourfulness())  # run again, it does only new samples
    plan = tailwise.make_plan(pool, "colourful", top="colourfulness:0.5")
    batch = next(iter(tailwise.Loader(plan, 64, size=112, columns=["colourfulness"])))
    print(f"Scored {done['computed']:,} samples. {plan}")
    print(f"The least colourful of a batch has {batch.columns['colourfulness'].min():.2f}")
