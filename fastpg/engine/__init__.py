"""One batch of runs: pack, compile, loop, record. No files but the compile cache, and no workers."""
