"""Gates for agents that already exist. Each framework's module needs that framework installed."""
