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
        self._overruled: list[str] = []

    def chose(self, section: str, key: str) -> bool:
        return key in self._chosen.get(section, ())

    def keeps(self, key: str) -> bool:
        """Whether that part of the architecture is settled, by the user or by trained weights."""
        return self.fine_tuning or self.chose("model", key)

    def fit(self, section: str, **values: object) -> None:
        """Sets those that the user left open."""
        self._overruled += self._conflicts(section, values)
        self.require(section, **{k: v for k, v in values.items() if not self.chose(section, k)})

    def require(self, section: str, **values: object) -> None:
        conflicts = self._conflicts(section, values)
        try:
            changed = self.config.changed(section, **values)
        except SegtoolError:
            if not (conflicts := conflicts or self._overruled):
                raise
        if conflicts:
            them = "them" if len(conflicts) > 1 else "it"
            raise SegtoolError(
                f"for this task and these files, {', '.join(conflicts)}: leave {them} out"
            )
        self.config = changed
        self.fitted |= {(section, key) for key in values}

    def _conflicts(self, section: str, values: dict[str, object]) -> list[str]:
        now = getattr(self.config, section).model_dump()
        return [
            f"{section}.{key} must be {json.dumps(value)} and not {json.dumps(now[key])}"
            for key, value in values.items()
            if self.chose(section, key) and now[key] != value
        ]
