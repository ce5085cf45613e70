"""The compiled parts of trees. Importing a module compiles it, or loads it from the cache."""
