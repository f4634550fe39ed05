"""Rules over events. Each finds signs of one way to go wrong, and knows no agent or action."""
