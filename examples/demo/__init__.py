"""Example agents that `brainloop demo` runs through the real Loop. Their Brains are scripted."""
