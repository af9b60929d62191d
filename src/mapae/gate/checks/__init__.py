"""The checks that a call must pass before anyone is asked to approve it.

Each decision is a pure function, so that a policy can be tested without a run. They all take the
result of `rules.rule_variables`: `rules.evaluate_rules`, `caps.compute_usage` with
`caps.check_total`, and in `gate/approvals/line.py`, `build_line` with `check_fillable`.
`gate/dry_run.py` calls them in order, so a new check belongs there too.
"""
