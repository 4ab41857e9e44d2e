"""The table and the output files of `sre eval`."""

import json
from pathlib import Path

from sre.evaluation.single_system import ScoreFileEvaluation
from sre.io.lists.trial_formats import format_column_report
from sre.io.outputs import check_output_path
from sre.report.tables import ReportTable
from sre.utils import atomic_files

DCF_LABELS = {"min_dcf_norm": "normalised minDCF", "act_dcf_norm": "normalised actDCF"}
CPRIMARY_LABELS = {
    "min_cprimary": "normalised minimum Cprimary",
    "act_cprimary": "normalised actual Cprimary",
}
OUTPUT_NAMES = ("metrics.json", "metrics.md", "metrics.tex", "det.png", "det.pdf")


def build_metrics_table(evaluation: ScoreFileEvaluation) -> ReportTable:
    """Return a table with one row for each metric."""
    metrics = evaluation.metrics
    rows = [
        ["targets", f"{metrics['targets']:,}"],
        ["non-targets", f"{metrics['nontargets']:,}"],
        ["EER %", f"{100 * metrics['eer']:.3f}"],
        ["EER % (ROC convex hull)", f"{100 * metrics['eer_rocch']:.3f}"],
        ["raw minDCF × 100", f"{100 * metrics['min_dcf']:.3f}"],
        ["normalised minDCF", f"{metrics['min_dcf_norm']:.4f}"],
        ["threshold at minDCF", f"{metrics['threshold']:.6g}"],
        ["normalised actDCF", f"{metrics['act_dcf_norm']:.4f}"],
        ["Cllr (bits)", f"{metrics['cllr']:.4f}"],
        ["minCllr (bits)", f"{metrics['min_cllr']:.4f}"],
    ]
    for index, row in enumerate(evaluation.cost_rows):
        labels = dict(DCF_LABELS) if index else {}  # the first cost's DCFs are listed above
        if "min_cprimary" in row:
            labels |= CPRIMARY_LABELS
        rows += [[f"{row['cost']}: {label}", f"{row[name]:.4f}"] for name, label in labels.items()]
        for part in (name.removesuffix("_eer") for name in row if name.endswith("_eer")):
            prefix = f"{row['cost']}, {part}"
            rows.append([f"{prefix}: EER %", f"{100 * row[f'{part}_eer']:.3f}"])
            for name, label in CPRIMARY_LABELS.items():
                rows.append([f"{prefix}: {label}", f"{row[f'{part}_{name}']:.4f}"])
    notes = [
        f"DCF parameters: {evaluation.cost}. Normalised DCF = raw DCF / "
        f"{min(evaluation.cost.weights):g}. Lower is better for EER, DCF and Cllr.",
        "actDCF and Cllr treat the scores as log-likelihood ratios (see sre calibrate).",
        *(f"Dropped {count:,} {reason}." for reason, count in evaluation.dropped_counts.items()),
        *evaluation.notes,
        *format_column_report(evaluation.columns),
    ]
    return ReportTable(evaluation.name, ["metric", "value"], rows, notes=notes, name="metrics")


def check_output_directory(directory: Path, inputs: list[Path | None]) -> None:
    """Raise if an output exists, unless `directory` has a metrics.json from `write_report`."""
    try:
        keys = set(json.loads((directory / OUTPUT_NAMES[0]).read_bytes()))
    except (OSError, TypeError, ValueError):
        keys = set()
    is_rerun = {"eer_rocch", "min_cllr", "dropped"} <= keys
    for name in OUTPUT_NAMES:
        check_output_path(directory / name, inputs, "an output of sre eval", lambda _: is_rerun)


def write_report(directory: Path, evaluation: ScoreFileEvaluation) -> None:
    """Write the metrics and a DET plot to the files in OUTPUT_NAMES."""
    from sre.report import det_plots, plots  # matplotlib is slow to import

    table = build_metrics_table(evaluation)
    plot = det_plots.build_det_plot([[("", {table.title: evaluation.detection})]], evaluation.cost)
    outputs: list[str | bytes] = [evaluation.to_json(), table.to_markdown(), table.to_latex()]
    outputs += plots.render_plot(plot, ("png", "pdf"))
    directory.mkdir(parents=True, exist_ok=True)
    for name, contents in zip(OUTPUT_NAMES, outputs, strict=True):
        atomic_files.write_atomic(directory / name, contents)
