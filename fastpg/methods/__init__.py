"""How theta moves: rules, policies, estimators and schedules, and the metrics that watch it."""
