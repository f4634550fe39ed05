"""OpenTelemetry traces and evaluations, as observed intents and verdicts."""
