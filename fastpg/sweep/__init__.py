"""From a spec to a result: plan, shards, workers. `fastpg.run` is a sweep that may stay in memory."""
