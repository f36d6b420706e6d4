"""Scripts that record the fixtures of a release. README.md says how to run them."""
