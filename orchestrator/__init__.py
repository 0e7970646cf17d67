"""From an experiment file to its tables: spec, plan, schedule, record, report."""
