"""What `paddle2trt run` says at the end."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from paddle2trt.adapters import activation
from paddle2trt.dropin.startup import ENTERED, PROFILE
from paddle2trt.tiering.launch import RunSettings
from paddle2trt.tiering.stats import NOT_READY, TOO_SLOW

UNENTERED = (
    "no model was seen, since the command started no Python that loaded paddle2trt. That takes an "
    "environment which has paddle2trt, PYTHONPATH left as it is, and none of -I, -E and -S."
)
FASTER = "the engines are in fp32, as by default. --precision auto may be much faster."
ADVICE = {NOT_READY: ". Run it once with --wait, and the next start finds the engine in the cache."}


def lines(stats: dict[str, Any], launch: RunSettings) -> list[str]:
    folder = Path(launch.folder)
    found = [line for model in stats["models"] for line in _of_model(model)] + stats["notes"]
    found = found or ["no model was loaded" if (folder / ENTERED).exists() else UNENTERED]
    found += activation.summary_lines(stats["adapters"])
    is_default = not launch.options.get("precision") and launch.options.get("device") != "reference"
    if is_default and any(map(_could_be_faster, stats["models"])):
        found.append(FASTER)
    for path in sorted(folder.glob(f"*{PROFILE}")):
        found += path.read_text("utf-8").splitlines()
    return found


def _could_be_faster(model: dict[str, Any]) -> bool:
    """Say whether an fp32 engine was too slow to be used, or took most calls without TF32."""
    calls, is_plain = model["calls"], any(not one.get("tf32") for one in model["engines"][:1])
    matters = is_plain and calls["tensorrt"] > calls["paddle"]
    return model["precision"] == "fp32" and (matters or TOO_SLOW in (model["reason"] or ""))


def _of_model(model: dict[str, Any]) -> list[str]:
    calls, reason = model["calls"], model["reason"]
    if not reason and model["builds"] and not calls["tensorrt"]:
        reason = "its engine became ready after the last call"
    tier = f" ({model['tier']}, {model['precision']})" if model["engines"] else ""
    text = f"{calls['tensorrt']} calls on TensorRT{tier}, {calls['paddle']} on Paddle"
    # The calls of a predictor that is left entirely to Paddle are not counted.
    facts = [text] if any(calls.values()) or not reason else []
    facts += [reason + ADVICE.get(reason, "")] if reason else []
    first, *rest = "; ".join(facts).splitlines()
    return [f"{model['path']}: {first}", *(f"  {line}" for line in rest if line.strip())]
