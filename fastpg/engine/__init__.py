"""One batch of runs: pack, compile, loop, record. No workers, and no files but the cache."""
