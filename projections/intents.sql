-- Recomputes the row of each intent that a batch touched, from all of its events.
INSERT INTO intents
WITH
    ('completed', 'failed', 'cancelled', 'handed_off') AS endings,
    type = 'intent.opened' AS opening,
    type = 'span.observed' AS is_span,
    type = 'action.settled' AS is_settlement,
    type = 'verdict.given' AND facts.action_id = '' AS is_verdict,
    is_span AND facts.kind = 'tool' AS is_tool,
    if(facts.source = '', 'person', facts.source) AS source,
    (facts.end_ns - facts.start_ns) / 1e9 AS span_s,

    arraySort(groupArray((version, at_ns, state))) AS timeline,
    arrayPopFront(arrayDifference(timeline.2)) AS gaps_ns,
    arrayPopBack(timeline.3) AS gap_states,
    arraySum((gap, s) -> gap * (s = 'running'), gaps_ns, gap_states) / 1e9 AS running_s,
    arraySum((gap, s) -> gap * (s IN ('waiting_human', 'needs_input', 'paused')), gaps_ns, gap_states) / 1e9 AS waiting_s,
    arraySum((gap, s) -> gap * (s = 'retrying'), gaps_ns, gap_states) / 1e9 AS retrying_s,
    arraySum((gap, s) -> gap * (s IN ('waiting_external', 'retrying', 'rolling_back')), gaps_ns, gap_states) / 1e9 AS executing_s,
    -- Of the time that actions were out, the Harness has what it reported, and retries' delays.
    sumIf(facts.duration_ns, is_settlement AND facts.outcome != 'progressed') / 1e9 AS reported_s,

    toUnixTimestamp64Nano(parseDateTime64BestEffortOrNull(anyIf(facts.requested_at, opening), 9, 'UTC')) AS requested_ns,
    minIfOrNull(at_ns, type = 'intent.ended') AS ended_ns,
    max(opening AND facts.observed) AS is_observed,
    (timeline[-1]).3 AS last_state,
    if(is_observed, least(requested_ns, minIf(facts.start_ns, is_span)), least(requested_ns, opened_ns)) AS known_start_ns,
    if(last_state IN endings, (if(is_observed, maxIf(facts.end_ns, is_span), ended_ns) - known_start_ns) / 1e9, NULL) AS latency,

    arrayReverseSort(groupArrayIf((version, facts.action_id, facts.verdict), type = 'verdict.given' AND NOT is_verdict)) AS action_verdicts,
    groupArrayIf((
        if(is_tool, facts.name, facts.action_type),
        multiIf(NOT is_tool, if(facts.status = '', 'OVERDUE', facts.status), facts.failed, 'FAILED', facts.unanswered, 'UNKNOWN', 'SUCCESS'),
        if(is_tool, if(facts.failed AND facts.error_code = '', 'FAILED', facts.error_code), facts.code),
        if(is_tool, facts.failed, facts.first_failure),
        facts.first_failure AND facts.replaces = '',
        facts.checked,
        if(is_tool, NOT (facts.failed OR facts.unanswered), facts.outcome IN ('succeeded', 'false_success')),
        if(is_tool, span_s, facts.duration_ns / 1e9),
        facts.resource_usage.cpu_ms, facts.resource_usage.peak_memory_mb, facts.resource_usage.network_bytes,
        if(facts.input_hash = '' OR facts.output_hash = '', 0, cityHash64(facts.input_hash)),
        cityHash64(facts.output_hash),
        if(is_tool, facts.id, facts.action_id),
        facts.version, facts.canary, facts.matches_stable, is_tool OR facts.attempt = 1
    ), is_tool OR (is_settlement AND facts.outcome NOT IN ('progressed', 'abandoned', 'reconciled'))) AS tried,
    arrayMap(t -> if(t.7, (action_verdicts[indexOf(action_verdicts.2, t.14)]).3, ''), tried) AS tried_verdicts,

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
    anyIf(facts.agent, opening),
    anyIf(goal, opening),
    is_observed,
    anyIf(facts.conversation, opening) AS conversation,
    anyIf(facts.tags, opening),
    last_state,
    coalesce(known_start_ns, opened_ns),
    latency,
    if(is_observed, sumIf(span_s, is_span AND facts.kind = 'model'), running_s),
    if(is_observed, sumIf(span_s, is_tool), least(executing_s, reported_s + retrying_s)),
    if(is_observed, sumIf(span_s, is_span AND facts.kind = 'person'), waiting_s),
    max(facts.cause = 'deadline'),
    multiIf(
        last_state = 'completed' OR last_state NOT IN endings, '',
        NOT is_observed, anyIf(facts.cause, type = 'intent.ended'),
        last_state = 'handed_off', 'hand_off',
        coalesce(minIfOrNull(facts.error_code, facts.kind = 'run' AND facts.error_code != ''), 'run_failed')
    ),
    argMaxIf(facts.verdict, version, is_verdict),
    argMaxIf(source, version, is_verdict),
    argMaxIf(facts.verdict, version, is_verdict AND source = 'person'),
    arraySort(groupUniqArrayIf(facts.policy, facts.policy != '')),
    groupArrayArray(multiIf(is_tool, [facts.name], facts.ruling = 'approved', facts.actions, [])),
    arrayMap(
        (t, v) -> (t.1, t.2, t.3, t.18, t.4, t.5, t.6 OR v != '', (t.6 AND t.3 != '') OR v = 'wrong', t.8, t.9, t.10, t.11, t.12, t.13, t.15, t.16, t.17),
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
    groupArrayIf(
        (facts.model, facts.input_tokens, facts.output_tokens, facts.cost_usd),
        facts.model != '' OR coalesce(facts.input_tokens, facts.output_tokens) IS NOT NULL OR facts.cost_usd IS NOT NULL
    ),
    if(
        NOT is_observed AND conversation != '' AND last_state = 'completed',
        [coalesce(latency, 0)],
        groupArrayIf((facts.end_ns - facts.asked_ns) / 1e9, is_span)
    ),
    groupArrayIf(tuple(facts.waited_ns / 1e9), type = 'tactic.settled' AND facts.code IN ('', 'ERR_TACTIC_TIMEOUT')).1,
    stalled,
    arrayMax(s -> coalesce(s.2, 9223372036854775807), stalled)
FROM (
    SELECT project, opened_ns, stream, version, position, type, at_ns, state, facts, goal
    FROM events
    WHERE (project, opened_ns, stream) IN (
        SELECT project, opened_ns, stream FROM events
        WHERE batch = {batch:UInt64} AND startsWith(stream, 'intent/')
    )
    ORDER BY project, opened_ns, stream, version
    LIMIT 1 BY project, opened_ns, stream, version
)
GROUP BY project, opened_ns, stream
HAVING max(opening)
