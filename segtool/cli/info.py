"""segtool info"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from segtool.cli import options


def info(
    path: Annotated[
        Path | None, Argument(help="A run folder, a model file, builtin:NAME or a code.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Describe this installation, a model or a code."""
    from segtool.cli import output
    from segtool.facts import describe_code, describe_installation, describe_model
    from segtool.storage.kinds import STREAM, kind_of
    from segtool.storage.model_file import load

    if path and kind_of(path) == STREAM:
        code = describe_code(path)
        return output.print_json({"code": code}) if json else _show(_code_lines(code))
    model = describe_model(load(path)) if path else None
    facts = describe_installation()
    if json:
        return output.print_json(facts | ({"model": model} if model else {}))
    return _show(_model_lines(model) if model else _installation_lines(facts))


def _show(lines: dict[str, object]) -> None:
    from segtool.cli.output import line

    for name, value in lines.items():
        line(f"{name:<23} {value}")


def _code_lines(code: dict[str, Any]) -> dict[str, object]:
    from segtool.storage.model_file import builtin_with, copy_name

    lines = {name: value for name, value in code.items() if value is not None}
    exact = {} if code["psnr"] or code["max_error"] else {"quality": "exact"}
    return lines | exact | {"model": builtin_with(code["model"]) or copy_name(code["model"])}


def _installation_lines(facts: dict[str, Any]) -> dict[str, object]:
    available = ", ".join(facts["instruction_sets"])
    return {
        **{name: version or "not installed" for name, version in facts["versions"].items()},
        "instruction set": f"{facts['instruction_set']} (of {available})",
        "threads": facts["threads"],
        **facts["devices"],
        "presets": ", ".join(facts["presets"]),
        "models": ", ".join(facts["models"]),
    }


def _model_lines(model: dict[str, Any]) -> dict[str, object]:
    bits = model["code_bits_per_pixel"]
    otherwise = (
        "compressed: its size depends on the picture" if model["has_code"] else "none: it has skips"
    )
    code = {
        "latent": f"{model['latent_channels']} channels at 1/{model['latent_stride']} size, "
        f"{model['latent_values_per_pixel']:g} values per pixel",
        "switches": f"{model['switch_bits_per_pixel']:g} bits per pixel",
        "code": f"{bits:g} bits per pixel, switches included" if bits else otherwise,
    }
    return {
        "fingerprint": model["fingerprint"][:12],
        "parameters": f"{model['parameters']:,}",
        **({"code": "a codec's: exact, or at any quality"} if model["is_codec"] else code),
        **{
            f"{section}.{key}": str(value).lower().replace("'", "")
            for section, values in model["config"].items()
            if values.get(
                {
                    "output": "ranges",
                    "masks": "classes" if model["config"]["masks"]["classes"] else "channel",
                    "objects": "diameter",
                }.get(section),
                True,
            )
            for key, value in values.items()
            if key != "classes"
        },
        **{
            f"class {number}": "  ".join(
                dict.fromkeys(str(each[key]) for key in ("value", "colour", "name") if key in each)
            )
            for number, each in enumerate(model["config"]["masks"]["classes"])
        },
    }
