-- Nothing is summed on insert, so an event that arrives twice changes no figure.

CREATE TABLE events (
    batch UInt64 CODEC(Delta, ZSTD),
    position UInt64 CODEC(Delta, ZSTD),
    project LowCardinality(String),
    stream String CODEC(ZSTD),
    version UInt32 CODEC(Delta, ZSTD),
    type LowCardinality(String),
    at_ns Int64 CODEC(Delta, ZSTD),
    opened_ns Int64 CODEC(Delta, ZSTD),
    state LowCardinality(String),
    facts Tuple(
        id String, agent String, observed Bool, critical Bool, conversation String,
        requested_at String, deadline String, tags Map(String, String),
        kind String, model String, input_tokens Nullable(UInt64), output_tokens Nullable(UInt64),
        cost_usd Nullable(Float64),
        ruling String, code String, rule String, policy String, actions Array(String),
        shadow Array(Tuple(code String, rule String)), waited_ns Nullable(Int64),
        action_id String, action_type String, outcome String, next String, status String,
        attempt UInt64, checked Bool, first_failure Bool, replaces String, recovers String, recovered_by String,
        recovery_ns Int64, duration_ns Nullable(Int64), input_hash String, output_hash String,
        resource_usage Tuple(
            cpu_ms Nullable(Float64), peak_memory_mb Nullable(Float64),
            network_bytes Nullable(UInt64)
        ),
        name String, start_ns Nullable(Int64), end_ns Nullable(Int64),
        governed_by String, repeats Map(String, Bool),
        spans Array(Tuple(
            id String, kind String, name String, root Bool, start_ns Nullable(Int64),
            end_ns Nullable(Int64), asked_ns Nullable(Int64), failed Bool, unanswered Bool,
            error_code String, model String, input_tokens Nullable(UInt64),
            output_tokens Nullable(UInt64), cost_usd Nullable(Float64)
        )),
        version String, canary Bool, matches_stable Nullable(Bool),
        samples UInt64, unreadable UInt64, unrecorded UInt64, reaction_ns Nullable(Int64),
        verdict String, source String, cause String, start String, end String
    ) CODEC(ZSTD),
    content String CODEC(ZSTD),
    goal String MATERIALIZED if(
        type IN ('intent.opened', 'trace.revised'),
        leftUTF8(simpleJSONExtractString(content, 'goal'), 500), ''
    ),
    INDEX by_batch batch TYPE minmax GRANULARITY 1,
    INDEX by_position position TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree
ORDER BY (project, opened_ns, stream, version)
SETTINGS index_granularity = 2048, fsync_after_insert = 1, fsync_part_directory = 1,
    -- A batch goes into one file. A file for each fact makes its insert 70% dearer.
    min_bytes_for_wide_part = 67108864;

-- One row for each intent. The row made from the most events wins.
CREATE TABLE intents (
    project LowCardinality(String),
    opened_ns Int64,
    id String,
    events UInt32,
    first_position UInt64,
    last_position UInt64,
    last_ns Int64,
    agent LowCardinality(String),
    goal String,
    observed Bool,
    governed_by String, -- of a trace: the gated intent of the same run, which counts in its place
    conversation String,
    tags Map(String, String),
    state LowCardinality(String),
    started_ns Int64,
    latency_s Nullable(Float64),
    brain_s Nullable(Float64),
    harness_s Nullable(Float64),
    people_s Nullable(Float64),
    missed_deadline Bool,
    cause LowCardinality(String),
    verdict LowCardinality(String),
    verdict_source LowCardinality(String),
    review LowCardinality(String),
    policies Array(LowCardinality(String)),
    actions Array(LowCardinality(String)),
    attempts Array(Tuple(
        action LowCardinality(String), status LowCardinality(String), code LowCardinality(String),
        first Bool, first_failure Bool, fault Bool, checked Bool, contradicted Bool,
        seconds Nullable(Float64), cpu_ms Nullable(Float64), peak_memory_mb Nullable(Float64),
        network_bytes Nullable(UInt64), input UInt64, output UInt64,
        version LowCardinality(String), canary Bool, matches_stable Nullable(Bool)
    )),
    recoveries Array(Tuple(action LowCardinality(String), tier LowCardinality(String), seconds Float64)),
    rulings Array(Tuple(
        actions Array(String), ruling LowCardinality(String), kind LowCardinality(String),
        code String, rule String, shadow Array(String), waited_s Nullable(Float64)
    )),
    calls Array(Tuple(
        model LowCardinality(String), input_tokens Nullable(UInt64), output_tokens Nullable(UInt64),
        cost_usd Nullable(Float64)
    )),
    replies_s Array(Float64),
    tactics_s Array(Nullable(Float64)), -- null: no answer came
    stalls Array(Tuple(start_ns Int64, end_ns Nullable(Int64))),
    stalled_until_ns Int64,
    INDEX by_start started_ns TYPE minmax GRANULARITY 1,
    INDEX by_stall stalled_until_ns TYPE minmax GRANULARITY 1,
    INDEX by_last last_ns TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(events)
ORDER BY (project, opened_ns, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
