"""The `brainloop` command. Heavy modules load inside the commands, so `--help` is quick."""
