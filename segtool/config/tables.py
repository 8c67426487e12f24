"""A whole config, as files hold it: the architecture, the options and what was fitted."""

from typing import Any

from pydantic import ValidationError

from segtool.config.architecture import Architecture
from segtool.config.fitted import FittedMasks, FittedNoise, FittedObjects, InputRanges, OutputRanges
from segtool.config.options import DataOptions, MaskOptions, NoiseOptions, TrainOptions
from segtool.config.section import Section
from segtool.errors import SegtoolError

Tables = dict[str, dict[str, Any]]


class TrainConfig(DataOptions, TrainOptions):
    pass


class NoiseConfig(FittedNoise, NoiseOptions):
    pass


class MasksConfig(FittedMasks, MaskOptions):
    pass


class Config(Section):
    model: Architecture = Architecture()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    masks: MasksConfig = MasksConfig()
    objects: FittedObjects = FittedObjects()
    input: InputRanges = InputRanges()
    output: OutputRanges = OutputRanges()

    def changed(self, section: str, **values: object) -> "Config":
        data = self.model_dump()
        try:
            return Config.model_validate(data | {section: data[section] | values})
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SegtoolError(f"the config does not suit these files: {reason}") from error

    def inherited(self) -> Tables:
        """What a run that fine-tunes this model starts from."""
        parts: Any = {"model": Architecture, "train": TrainOptions, "noise": NoiseOptions}
        keys = {name: {*part.model_fields} for name, part in parts.items()}
        keys["model"] -= {"outputs", "clamp_input"}  # These two follow from the files.
        return self.model_dump(include=keys)
