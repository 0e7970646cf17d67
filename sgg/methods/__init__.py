"""Debiasing methods: logit modules and training objectives. Each works with any backbone."""
