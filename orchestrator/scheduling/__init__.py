"""Which job runs next, with Optuna's searches. Nothing here needs Ray."""
