"""Events of SLAs, alerts and the server's own heartbeat."""

HEARTBEAT = "heartbeat"
