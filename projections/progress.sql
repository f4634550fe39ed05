-- Written last. `last_event` and `schema` tell whether the rows still belong to this log and code.
CREATE TABLE checkpoints (position UInt64, last_event String, schema String)
ENGINE = ReplacingMergeTree(position)
ORDER BY tuple()
