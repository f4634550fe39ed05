"""Every limit on what BrainLoop accepts."""

MIB = 1024 * 1024

BODY_BYTES = 64 * MIB  # one HTTP request, or one record of an imported file
WAITING_BYTES = 256 * MIB  # the bodies of all requests that one server has in hand
QUERIES_A_KEY = 16  # at once, on one server; commands and long polls are not counted
HEAVY_BYTES = 4096 * MIB  # the memory of a replay, backtest or export that a server performs
DOCUMENT_BYTES = 1024 * MIB  # an imported file that is one JSON value, and so is read whole
COMMAND_BYTES = 8 * MIB
EVENT_BYTES = 16 * MIB  # as stored, and so as published to Kafka
OUTPUT_BYTES = 4 * MIB  # the Harness and `import` cut a larger value, and mark the cut
REQUEST_PARTS = 4_000_000  # spans, attributes and the like in one OTLP request
WORKBOOK_BYTES = 1024 * MIB  # the memory that reading a workbook of verdicts may take
NESTING = 64
BATCH_COMMANDS = 1000
EVENTS_PER_INTENT = 200_000
ACTIONS_PER_STEP = 100
TAGS = 50
RETRIES = 20
MEMORY_MB = 1_048_576
TIMEOUT_S = 7 * 86_400
POLICY_BYTES = 1 * MIB
POLICY_NODES = 200_000  # after YAML anchors are expanded
CONDITION_BYTES = 256 * MIB  # what one evaluation of a condition could make, by its estimate
SLA_BYTES = 256 * 1024
SLA_OBJECTIVES = 50
SLA_WINDOWS = 1000  # of maintenance
SLAS = 100  # of one project
WEBHOOKS = 20  # of one project
LIST_ROWS = 10_000
LAST_NS = 7_258_118_400 * 10**9  # 2200-01-01, well inside what ClickHouse holds
