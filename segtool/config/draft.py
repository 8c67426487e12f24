"""A config while it is fitted to the data. What the user chose is kept, or else is an error."""

import json

from segtool.config.tables import Config, Tables
from segtool.errors import SegtoolError


class Draft:
    def __init__(self, config: Config, chosen: Tables, fine_tuning: bool = False) -> None:
        """`chosen` is the part of `config` from the user's own file or `--set`. The rest is from
        a preset, from the model that is fine-tuned, or by default."""
        self.config, self._chosen, self.fine_tuning = config, chosen, fine_tuning
        self.fitted: set[tuple[str, str]] = set()

    def chose(self, section: str, key: str) -> bool:
        return key in self._chosen.get(section, ())

    def keeps(self, key: str) -> bool:
        """Whether that part of the architecture is settled, by the user or by trained weights."""
        return self.fine_tuning or self.chose("model", key)

    def fit(self, section: str, **values: object) -> None:
        """Sets those that the user left open."""
        self.require(section, **{k: v for k, v in values.items() if not self.chose(section, k)})

    def require(self, section: str, **values: object) -> None:
        changed = self.config.changed(section, **values)
        before, after = (getattr(each, section).model_dump() for each in (self.config, changed))
        for key in values:
            if self.chose(section, key) and before[key] != after[key]:
                raise SegtoolError(
                    f"{section}.{key} is set to {json.dumps(before[key])}, but this task and "
                    f"these files need {json.dumps(after[key])}: leave it out"
                )
        self.config = changed
        self.fitted |= {(section, key) for key in values}
