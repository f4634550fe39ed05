-- Recomputes the row of each intent that a batch touched, from all of its events.
-- `past.py` runs the same SELECT on the events up to a checkpoint, in place of the marked condition.
INSERT INTO intents
WITH
    ('completed', 'failed', 'cancelled', 'handed_off') AS endings,
    type = 'intent.opened' AS opening,
    type IN ('intent.opened', 'trace.revised') AS labelling,
    type = 'action.settled' AS is_settlement,
    type = 'verdict.given' AND facts.action_id = '' AS is_verdict,
    if(facts.source = '', 'person', facts.source) AS source,

    arraySort(groupArray((version, at_ns, state))) AS timeline,
    arrayPopFront(arrayDifference(timeline.2)) AS gaps_ns,
    arrayPopBack(timeline.3) AS gap_states,
    arraySum((gap, s) -> gap * (s = 'running'), gaps_ns, gap_states) / 1e9 AS running_s,
    arraySum((gap, s) -> gap * (s IN ('waiting_human', 'needs_input', 'paused')), gaps_ns, gap_states) / 1e9 AS waiting_s,
    arraySum((gap, s) -> gap * (s = 'retrying'), gaps_ns, gap_states) / 1e9 AS retrying_s,
    arraySum((gap, s) -> gap * (s IN ('waiting_external', 'retrying', 'rolling_back')), gaps_ns, gap_states) / 1e9 AS executing_s,
    -- Of the time that actions were out, the Harness has what it reported, and retries' delays.
    sumIf(facts.duration_ns, is_settlement AND facts.outcome != 'progressed') / 1e9 AS reported_s,

    -- Of each span id the latest version stands, and so does the latest word on whether it repeats
    -- another. First occurrences are found by numbering, since a search for each would be quadratic.
    arrayReverseSort(e -> e.1, groupArrayIf((version, if(type = 'span.observed', CAST([(facts.id, facts.kind, facts.name, false, facts.start_ns, facts.end_ns, facts.asked_ns, facts.failed, facts.unanswered, facts.error_code, facts.model, facts.input_tokens, facts.output_tokens, facts.cost_usd)], toTypeName(facts.spans)), facts.spans)), type = 'span.observed' OR notEmpty(facts.spans))) AS arrivals,
    arrayFlatten(arrivals.2) AS heard,
    arrayFilter((s, n) -> n = 1, heard, arrayEnumerateUniq(heard.id)) AS spans,
    arrayReverseSort(e -> e.1, groupArrayIf((version, mapKeys(facts.repeats), mapValues(facts.repeats)), notEmpty(facts.repeats))) AS revisions,
    arrayFlatten(revisions.2) AS revised,
    arrayFilter((id, repeats, n) -> repeats AND n = 1, revised, arrayFlatten(revisions.3), arrayEnumerateUniq(revised)) AS repeated,
    arrayFilter((s, n) -> n = 1, spans, arraySlice(arrayEnumerateUniq(arrayConcat(repeated, spans.id)), length(repeated) + 1)) AS counted,
    arrayMap(s -> (s.end_ns - s.start_ns) / 1e9, counted) AS counted_s,
    arrayFilter(s -> s.kind = 'tool', counted) AS tools,

    toUnixTimestamp64Nano(parseDateTime64BestEffortOrNull(anyIf(facts.requested_at, opening), 9, 'UTC')) AS requested_ns,
    minIfOrNull(at_ns, type = 'intent.ended') AS ended_ns,
    max(opening AND facts.observed) AS is_observed,
    (timeline[-1]).3 AS last_state,
    least(requested_ns, if(is_observed, arrayReduce('min', spans.start_ns), opened_ns)) AS known_start_ns,
    if(last_state IN endings, (if(is_observed, arrayReduce('max', spans.end_ns), ended_ns) - known_start_ns) / 1e9, NULL) AS latency,
    argMaxIf(facts.conversation, version, labelling AND facts.conversation != '') AS its_conversation,
    arrayMap(s -> assumeNotNull(s), arrayFilter(s -> s IS NOT NULL, arrayMap(s -> (s.end_ns - s.asked_ns) / 1e9, counted))) AS answers_s,

    arrayReverseSort(groupArrayIf((version, facts.action_id, facts.verdict), type = 'verdict.given' AND NOT is_verdict)) AS action_verdicts,
    arrayConcat(
        groupArrayIf((
            facts.action_type, if(facts.status = '', 'OVERDUE', facts.status), facts.code,
            facts.attempt = 1, facts.first_failure, facts.first_failure AND facts.replaces = '', facts.checked,
            facts.duration_ns / 1e9, facts.resource_usage.cpu_ms, facts.resource_usage.peak_memory_mb, facts.resource_usage.network_bytes,
            if(facts.input_hash = '' OR facts.output_hash = '', 0, cityHash64(facts.input_hash)), cityHash64(facts.output_hash),
            facts.version, facts.canary, facts.matches_stable,
            facts.action_id, facts.outcome IN ('succeeded', 'false_success')
        ), is_settlement AND facts.outcome NOT IN ('progressed', 'abandoned', 'reconciled')),
        arrayMap(s -> (
            s.name, multiIf(s.failed, 'FAILED', s.unanswered, 'UNKNOWN', 'SUCCESS'), if(s.failed AND s.error_code = '', 'FAILED', s.error_code),
            true, s.failed, false, false,
            (s.end_ns - s.start_ns) / 1e9, NULL, NULL, NULL,
            0, 0,
            '', false, NULL,
            s.id, NOT (s.failed OR s.unanswered)
        ), tools)
    ) AS tried,
    arrayMap(t -> if(t.18, (action_verdicts[indexOf(action_verdicts.2, t.17)]).3, ''), tried) AS tried_verdicts,

    arraySort(groupArrayIf((version, at_ns, facts.action_id, facts.replaces, facts.next), is_settlement AND facts.outcome != 'progressed')) AS settled,
    -- A stall lasts from a failure until that action, or its alternative, is settled again.
    arrayMap(
        s -> (s.2, coalesce(nullIf(arrayFirst(n -> n.1 > s.1 AND s.3 IN (n.3, n.4), settled).2, 0), ended_ns)),
        if(max(facts.critical), arrayFilter(s -> s.5 IN ('retry', 'alternative', 'person'), settled), [])
    ) AS stalled
SELECT
    project,
    opened_ns,
    substring(stream, 8),
    count(),
    min(position),
    max(position),
    max(at_ns),
    argMaxIf(facts.agent, version, labelling AND facts.agent != ''),
    argMaxIf(goal, version, goal != ''),
    is_observed,
    max(facts.governed_by != ''),
    its_conversation,
    argMaxIf(facts.tags, version, labelling AND notEmpty(facts.tags)),
    last_state,
    coalesce(known_start_ns, opened_ns),
    latency,
    if(is_observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'model', counted_s, counted.kind)), running_s),
    if(is_observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'tool', counted_s, counted.kind)), least(executing_s, reported_s + retrying_s)),
    if(is_observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'person', counted_s, counted.kind)), waiting_s),
    max(facts.cause = 'deadline'),
    multiIf(
        last_state = 'completed' OR last_state NOT IN endings, '',
        NOT is_observed, anyIf(facts.cause, type = 'intent.ended'),
        last_state = 'handed_off', 'hand_off',
        coalesce(nullIf(arrayMax(s -> if(s.root OR s.kind = 'run', s.error_code, ''), spans), ''), 'run_failed')
    ),
    argMaxIf(facts.verdict, version, is_verdict),
    argMaxIf(source, version, is_verdict),
    argMaxIf(facts.verdict, version, is_verdict AND source = 'person'),
    arraySort(groupUniqArrayIf(facts.policy, facts.policy != '')),
    arrayConcat(groupArrayArrayIf(facts.actions, facts.ruling = 'approved'), tools.name),
    arrayMap(
        (t, v) -> (t.1, t.2, t.3, t.4, t.5, t.6, t.7 OR v != '', (t.7 AND t.3 != '') OR v = 'wrong', t.8, t.9, t.10, t.11, t.12, t.13, t.14, t.15, t.16),
        tried, tried_verdicts
    ),
    groupArrayIf((facts.recovers, facts.recovered_by, facts.recovery_ns / 1e9), facts.recovers != ''),
    groupArrayIf(
        (
            facts.actions, facts.ruling, facts.kind, facts.code, facts.rule,
            -- A step that is judged again after an approval has had its findings counted.
            arrayMap(s -> if(s.2 = '', s.1, s.2), if(facts.waited_ns IS NULL, facts.shadow, [])),
            if(facts.code = 'ERR_APPROVAL_EXPIRED', NULL, facts.waited_ns / 1e9)
        ),
        type = 'step.ruled' AND (facts.ruling != 'approved' OR facts.waited_ns IS NOT NULL OR notEmpty(facts.shadow))
    ),
    arrayFilter(
        c -> c.1 != '' OR coalesce(c.2, c.3) IS NOT NULL OR c.4 IS NOT NULL,
        arrayConcat(
            groupArrayIf((facts.model, facts.input_tokens, facts.output_tokens, facts.cost_usd), type IN ('step.proposed', 'tactic.answered')),
            arrayZip(counted.model, counted.input_tokens, counted.output_tokens, counted.cost_usd)
        )
    ),
    if(empty(answers_s) AND its_conversation != '' AND last_state = 'completed' AND latency IS NOT NULL, [assumeNotNull(latency)], answers_s),
    groupArrayIf(tuple(facts.waited_ns / 1e9), type = 'tactic.settled' AND facts.code != 'ERR_OPTION_UNLISTED').1,
    stalled,
    arrayMax(s -> coalesce(s.2, 9223372036854775807), stalled)
FROM (
    SELECT project, opened_ns, stream, version, position, type, at_ns, state, facts, goal
    FROM events
    WHERE /* from here */ (project, opened_ns, stream) IN (
        SELECT project, opened_ns, stream FROM events
        WHERE batch = {batch:UInt64} AND startsWith(stream, 'intent/')
    ) /* to here */
    ORDER BY project, opened_ns, stream, version
    LIMIT 1 BY project, opened_ns, stream, version
)
GROUP BY project, opened_ns, stream
HAVING max(opening)
