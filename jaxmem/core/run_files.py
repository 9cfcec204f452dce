"""The names that the commands write. Readers of input must also know some, to skip a run."""

SCORES, SUMMARY, REPORT = "scores.parquet", "summary.json", "report.html"
PROGRESS, PLAN = "progress", "plan.json"  # the second is in the first
TABLE = "table.csv"
SWEEP = "sweep"

# Of a planting.
MEMBERS, CONTROLS, HELD_OUT = "members", "controls", "held_out"
FILES = {part: f"{part}.jsonl" for part in (MEMBERS, CONTROLS, HELD_OUT)}
MODEL_FOLDER = "model"

# The plots that each command may draw, as a pattern of their names.
PLOTS = {
    "score": "extraction(_by_group|_by_prefix)?",
    "calibrate": "extraction(_by_group|_by_prefix)?|calibrated_by_group|distributions|alpha_sweep"
    "|roc",
    "census": r"(heat_map|coverage|extraction|distributions)(_\d+)?|library",
    SWEEP: "scale|steps|queries",
}
