"""From a spec to a result: plan, shards, workers. `fastpg.run` may keep it in memory."""
