"""The event store: an `eventsourcing` application with cached state and group commit."""
