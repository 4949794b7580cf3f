"""Files on disk: safe writes, notebooks, and where the packaged lessons are."""
