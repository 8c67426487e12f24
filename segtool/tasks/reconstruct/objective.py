"""Each crop's own squared error, down to that of rounding."""

from segtool.config.tables import Config
from segtool.images.values.metrics import psnr
from segtool.model.network import Network
from segtool.tasks.parts import Loss, Model
from segtool.tasks.pictures.objective import PictureObjective, log_per_crop
from segtool.tasks.pictures.sampler import PictureBatch

_ROUNDING = 1e-6  # About the squared error of rounding to 8 bits. Less is worth little.


class ReconstructionObjective(PictureObjective):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if share := config.train.synthetic:
            harder = (
                f"training crops, {share:.0%} of them made harder: charts, text and strong colours"
            )
            self.metric = self.metric._replace(crops=harder)

    def loss(self, model: Model, batch: PictureBatch) -> Loss:
        return log_per_crop((model(batch.input) - batch.target).square(), batch.weight, _ROUNDING)

    def fault(self, network: Network, held_out: list[PictureBatch], settled: bool) -> str | None:
        """The linear branch alone gives a fair picture, which would hide a dead pooled branch."""
        arch = self.config.model
        if settled and arch.linear and arch.pooling == "max":
            alone = self.validate(lambda x: network(x, rounds=0), held_out[:3])
            if alone < psnr(10 * _ROUNDING) and self.validate(network, held_out[:3]) < alone + 0.01:
                return "collapsed: its pooled branch adds nothing to its linear one"
        return super().fault(network, held_out, settled)
