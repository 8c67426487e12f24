"""Giving a picture back through the latent and the switches."""

from typing import ClassVar

from segtool.config.draft import Draft
from segtool.tasks.parts import Task
from segtool.tasks.pictures.fitting import PictureFitting
from segtool.tasks.pictures.head import PictureHead
from segtool.tasks.reconstruct.objective import ReconstructionObjective
from segtool.tasks.reconstruct.sampler import SyntheticSampler


class _Fitting(PictureFitting):
    dimmest = 1 / 8  # Its error is a share of the range, so a dim frame would drown in it.

    @classmethod
    def fit_linear_branch(cls, draft: Draft) -> None:
        """Copying is all that it need do."""


class _Head(PictureHead):
    faithful = True
    refusals: ClassVar = {
        **PictureHead.refusals,
        "denoise": "this model reconstructs, and takes no noise off: leave out --model",
    }


TASK = Task(_Fitting, SyntheticSampler, ReconstructionObjective, _Head)
