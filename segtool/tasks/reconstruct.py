"""Giving a picture back through the latent and the switches."""

from segtool.tasks.picture_task import PictureTask


class Reconstruct(PictureTask):
    faithful = True
    dimmest = 1 / 8  # Its error is a share of the range, so a dim frame would drown in it.
