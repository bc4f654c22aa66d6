"""Settings, with one module for each section. conf/newsim.toml describes every key."""
