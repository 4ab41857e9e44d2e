"""Conversion of stored models, manifests and results of released formats to the current one.

No other module tests a format version. Galleries need no conversion: format 1 only lacks the
optional fingerprints, and the checksum that ties a gallery to its model is computed before the
model is migrated.
"""

from copy import deepcopy
from typing import TYPE_CHECKING, Any, get_args

from sre.utils.arrays import Arrays

if TYPE_CHECKING:
    import pandas as pd

Description = dict[str, Any]

# The records of the built-in trainers in formats 1 and 2, which stored only the field names.
FORMAT_2_RECORDS = {
    "ChannelSubspace": {"channels", "relevance"},
    "Jfa": {"mean", "u", "v", "d", "variances"},
    "TotalSubspace": {"total_variability"},
    "MeanSubtraction": {"mean", "length_norm"},
    "NapProjection": {"nap"},
    "LdaTransform": {"centre", "axes", "between"},
    "SvmNegatives": {"negatives", "negative_kernel", "negative_speakers"},
}
FORMAT_2_THRESHOLD_NAMES = {
    "max_pause_share": "max_nonspeech_fraction",
    "min_fit": "min_ubm_gain",
    "knows_telephones": "accepts_narrowband",
}


def migrate_model(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Return a model's `description` and `arrays` in the current format."""
    version = description["format"]
    description = deepcopy(description)
    arrays = dict(arrays)
    if version < 2:
        _migrate_model_to_2(description)
    if version < 3:
        _migrate_model_to_3(description, arrays)
    return description, arrays


def migrate_manifest(manifest: Description) -> Description:
    """Return an experiment's manifest with the current keys.

    `format` is unchanged, because it also applies to the cached arrays and the system settings.
    `migrate_model` and `migrate_parameters` convert those when they are read.
    """
    if manifest["format"] < 2:
        for entry in manifest["systems"].values():
            if "" in entry.get("branches", ()):
                entry["branches"] = {"both": entry["branches"][""]}
    return manifest


def migrate_parameters(version: int, system_class_path: str, arrays: Arrays) -> Arrays:
    """Return the trained parameters of one system, stored in format `version`, as RECORD.FIELD."""
    if version >= 3:
        return arrays
    record_names = dict.fromkeys(arrays, "dict")
    # A plug-in's record types are unknown. BackgroundModel.get also finds fields in "dict".
    if system_class_path.startswith("sre."):
        for record_name, fields in FORMAT_2_RECORDS.items():
            if fields <= arrays.keys():
                record_names |= dict.fromkeys(fields, record_name)
    return {f"{record_names[name]}.{name}": array for name, array in arrays.items()}


def migrate_results(results: "pd.DataFrame") -> "pd.DataFrame":
    """Convert a table without `carried_dcf`, whose `act_dcf` is at the carried threshold."""
    if "carried_dcf" in results or "calibrated_dcf" not in results:
        return results
    # Only `sre compare` writes `source`. Its rows do not record which threshold they used.
    carried_dcf = float("nan") if "source" in results else results["act_dcf"]
    return results.assign(act_dcf=results["calibrated_dcf"], carried_dcf=carried_dcf)


def _migrate_model_to_2(description: Description) -> None:
    # Format 1 had one front-end class, which selected frames by level alone.
    defaults = {"class": "sre.frontend.cepstra:Cepstra", "drop_noise": False}
    for entry in description["systems"].values():
        for sex, settings in entry.get("front_ends", {}).items():
            entry["front_ends"][sex] = defaults | settings


def _migrate_model_to_3(description: Description, arrays: Arrays) -> None:
    if "guards" in description:
        description["quality_thresholds"] = {
            FORMAT_2_THRESHOLD_NAMES.get(name, name): value
            for name, value in description.pop("guards").items()
        }
    for name, entry in description["systems"].items():
        if "members" in entry:
            entry.setdefault("fusions", {description["norm"]: entry["fusion"]})
            continue
        for sex, settings in entry["front_ends"].items():
            prefix = f"{name}/{sex}/learned/"
            keys = [key for key in arrays if key.startswith(prefix)]
            parameters = {key.removeprefix(prefix): arrays.pop(key) for key in keys}
            for key, array in migrate_parameters(2, entry["class"], parameters).items():
                arrays[prefix + key] = array
            if settings["class"] == "sre.frontend.network:Embedder":
                graph = {"graph": arrays[f"{name}/weights/graph"]}
                entry["front_ends"][sex] = _migrate_network(settings, graph)
                # An embedding was stored as its recording's only frame.
                cohort = f"{name}/{sex}/cohort"
                if arrays.pop(f"{cohort}/ends", None) is not None:
                    arrays[f"{cohort}/embeddings"] = arrays.pop(f"{cohort}/frames")


def _migrate_network(front_end: Description, weights: Arrays) -> Description:
    from sre.frontend.network import SAMPLE_RATE, Framework, OnnxExtractor  # slow to import

    names = "sha256", "framework", "output", "window_seconds", "low_hz", "high_hz"
    settings = {name: front_end.get(name) for name in names}
    settings["narrowband"] = front_end["sample_rate"] < SAMPLE_RATE
    if not (settings["framework"] and settings["output"]):
        # The first releases of format 2 defaulted to 3d-speaker and to the graph's last output.
        network = OnnxExtractor().load_graph(weights)
        framework = settings["framework"] or network.metadata_framework
        settings["framework"] = framework if framework in get_args(Framework) else "3d-speaker"
        settings["output"] = settings["output"] or list(network.output_shapes)[-1]
    return {"class": "sre.frontend.network:OnnxExtractor", **settings}
