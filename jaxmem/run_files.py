"""The names in a run folder, which readers of input must also know in order to skip one."""

SCORES, SUMMARY, REPORT = "scores.parquet", "summary.json", "report.html"
PROGRESS, PLAN = "progress", "plan.json"  # the second is in the first
