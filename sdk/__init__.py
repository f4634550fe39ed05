"""The client, and the loop that runs an agent through it."""
