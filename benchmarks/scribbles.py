"""A segmenter and a random forest, from the same strokes on three pictures.

python benchmarks/scribbles.py TRAIN TEST OUT [STROKE_WIDTH]

TRAIN and TEST each hold `images` and `masks`, of grey PNGs. The strokes are straight, lie well
within one class, and cover 2% of each picture, in equal parts for each class.
"""

import sys
from pathlib import Path

import numpy as np
from forest import features, forest, pairs
from PIL import Image, ImageDraw
from sklearn.metrics import f1_score

import segtool

COVER, LENGTH = 0.02, 14


def strokes(mask: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    painted, values = np.zeros(mask.shape, bool), np.unique(mask)
    for value in values:
        places = np.argwhere(mask == value)
        while painted[mask == value].sum() < COVER * mask.size / len(values):
            angle, middle = rng.uniform(0, np.pi), rng.choice(places)[::-1]
            half = LENGTH / 2 * np.array([np.cos(angle), np.sin(angle)])
            layer = Image.new("1", mask.shape[::-1])
            ImageDraw.Draw(layer).line([*(middle - half), *(middle + half)], 1, width)
            if (mask[stroke := np.array(layer)] == value).all():
                painted |= stroke
    return painted


if __name__ == "__main__":
    train, test, out = pairs(Path(sys.argv[1]))[:3], pairs(Path(sys.argv[2])), Path(sys.argv[3])
    rng, width = np.random.default_rng(0), int(sys.argv[4]) if sys.argv[4:] else 3
    out.mkdir(parents=True)
    rows, labels = [], []
    for number, (picture, mask) in enumerate(train):
        painted = strokes(mask, width, rng)
        Image.fromarray(picture).save(out / f"{number}.png")
        Image.fromarray(np.dstack([mask, painted * np.uint8(255)])).save(out / f"{number}_mask.png")
        rows.append(features(picture)[painted])
        labels.append(mask[painted])
    rival = forest().fit(np.concatenate(rows), np.concatenate(labels))
    model = segtool.train(out, out / "run", masks=out, minutes=1)
    truth = np.concatenate([mask.ravel() for _, mask in test])
    for name, predict in {
        "random forest": lambda x: rival.predict(features(x).reshape(x.size, -1)),
        "segtool": lambda x: segtool.predict(model, x).ravel(),
    }.items():
        found = np.concatenate([predict(picture) for picture, _ in test])
        areas = np.array([(found == v).sum() / (truth == v).sum() for v in np.unique(truth)])
        dice = f1_score(truth, found, average=None)
        print(f"{name}: Dice of each class {dice.round(3)}, area over the true {areas.round(2)}")
