"""A random forest on scikit-image's multiscale features: the simplest rival to a segmenter.

python benchmarks/forest.py TRAIN TEST [IGNORED_VALUE]

Each folder holds `images` and `masks`, of class numbers. It learns from at most 40 pictures, and
both learns from and is scored on one pixel in 25.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, jaccard_score

SOME = np.s_[2::5, 2::5]


def pairs(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (np.array(Image.open(path)), np.array(Image.open(folder / "masks" / f"{path.stem}.png")))
        for path in sorted((folder / "images").iterdir())
    ]


def features(picture: np.ndarray) -> np.ndarray:
    return multiscale_basic_features(np.atleast_3d(picture), channel_axis=-1)


def forest() -> RandomForestClassifier:
    return RandomForestClassifier(100, n_jobs=-1, random_state=0)


def table(some: list[tuple[np.ndarray, np.ndarray]], ignored: int) -> tuple[np.ndarray, np.ndarray]:
    with ThreadPoolExecutor() as threads:
        rows = threads.map(lambda p: features(p[0])[SOME][p[1][SOME] != ignored], some)
    labels = np.concatenate([mask[SOME].ravel() for _, mask in some])
    return np.concatenate([*rows]), labels[labels != ignored]


if __name__ == "__main__":
    train, test = pairs(Path(sys.argv[1])), pairs(Path(sys.argv[2]))
    ignored = int(sys.argv[3]) if sys.argv[3:] else -1
    model = (
        forest().set_params(max_samples=0.1).fit(*table(train[:: -(-len(train) // 40)], ignored))
    )
    rows, truth = table(test, ignored)
    found = model.predict(rows)
    print(f"mIoU {jaccard_score(truth, found, average='macro'):.3f}")
    print(f"Dice of each class {f1_score(truth, found, average=None).round(3)}")
