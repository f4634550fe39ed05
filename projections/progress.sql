-- How far each partition of the log is projected. A row is written after the rows it speaks for,
-- and counts only for the `generation` of the tables that they went into.
CREATE TABLE progress (
    generation String,
    log String,
    partition UInt32,
    offset UInt64,
    position UInt64,
    hash String,
    written DateTime64(9) DEFAULT now64(9)
)
ENGINE = ReplacingMergeTree(written)
ORDER BY (generation, partition)
SETTINGS fsync_after_insert = 0;

-- Records on the topic that are not whole events.
CREATE TABLE set_aside (partition UInt32, offset UInt64, reason String)
ENGINE = ReplacingMergeTree
ORDER BY (partition, offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
