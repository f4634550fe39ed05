-- Recomputes the row of each intent that a batch touched, from all of its events.
-- `past.py` runs the same SELECT on the events up to a checkpoint, in place of the marked condition.
-- It goes in steps, because ClickHouse analyses an alias again wherever it is used.
INSERT INTO intents
WITH
gathered AS (
    WITH
        type = 'intent.opened' AS opening,
        type IN ('intent.opened', 'trace.revised') AS labelling,
        type = 'action.settled' AND facts.outcome != 'progressed' AS settlement,
        type = 'verdict.given' AND facts.action_id = '' AS judging,
        if(facts.source = '', 'person', facts.source) AS source
    SELECT
        project, opened_ns, stream,
        count() AS event_count, min(position) AS first_position, max(position) AS last_position,
        arraySort(groupArray((version, at_ns, state))) AS timeline,
        argMaxIf(facts.agent, version, labelling AND facts.agent != '') AS agent,
        -- A revision that cannot be read here may hold a newer goal, which the store is then asked for.
        argMaxIf(goal, version, goal != '' OR (labelling AND content = '')) AS last_goal,
        argMaxIf(facts.conversation, version, labelling AND facts.conversation != '') AS conversation,
        argMaxIf(facts.tags, version, labelling AND notEmpty(facts.tags)) AS tags,
        argMax(state, version) AS last_state,
        max(opening AND facts.observed) AS observed,
        max(facts.governed_by) AS governed_by,
        max(facts.critical) AS critical,
        toUnixTimestamp64Nano(parseDateTime64BestEffortOrNull(anyIf(facts.requested_at, opening), 9, 'UTC')) AS requested_ns,
        minIfOrNull(at_ns, type = 'intent.ended') AS ended_ns,
        anyIf(facts.cause, type = 'intent.ended') AS cause,
        max(facts.cause = 'deadline') AS missed_deadline,
        argMaxIf(facts.verdict, version, judging) AS verdict,
        argMaxIf(source, version, judging) AS verdict_source,
        argMaxIf(facts.verdict, version, judging AND source = 'person') AS review,
        arraySort(groupUniqArrayIf(facts.policy, facts.policy != '')) AS policies,
        sumIf(facts.duration_ns, settlement) / 1e9 AS reported_s,
        -- Events are read in any order, so each list is sorted by version.
        arrayFlatten(arraySort(groupArrayIf((version, facts.actions), facts.ruling = 'approved')).2) AS approved,
        arraySort(e -> e.1, groupArrayIf((version, (
            facts.action_type, if(facts.status = '', 'OVERDUE', facts.status), facts.code,
            facts.attempt = 1, facts.first_failure, facts.first_failure AND facts.replaces = '', facts.checked,
            facts.duration_ns / 1e9, facts.resource_usage.cpu_ms, facts.resource_usage.peak_memory_mb, facts.resource_usage.network_bytes,
            if(facts.input_hash = '' OR facts.output_hash = '', 0, cityHash64(facts.input_hash)), cityHash64(facts.output_hash),
            facts.version, facts.canary, facts.matches_stable,
            facts.action_id, facts.outcome IN ('succeeded', 'false_success')
        )), settlement AND facts.outcome NOT IN ('abandoned', 'reconciled'))).2 AS reports,
        arraySort(groupArrayIf((version, at_ns, facts.action_id, facts.replaces, facts.next), settlement)) AS settled,
        arrayReverseSort(groupArrayIf((version, facts.action_id, facts.verdict), type = 'verdict.given' AND NOT judging)) AS action_verdicts,
        arraySort(groupArrayIf((version, (facts.recovers, facts.recovered_by, facts.recovery_ns / 1e9)), facts.recovers != '')).2 AS recoveries,
        arraySort(e -> e.1, groupArrayIf(
            (version, (
                facts.actions, facts.ruling, facts.kind, facts.code, facts.rule,
                -- A step that is judged again after an approval has had its findings counted.
                arrayMap(s -> if(s.2 = '', s.1, s.2), if(facts.waited_ns IS NULL, facts.shadow, [])),
                if(facts.code = 'ERR_APPROVAL_EXPIRED', NULL, facts.waited_ns / 1e9)
            )),
            type = 'step.ruled' AND (facts.ruling != 'approved' OR facts.waited_ns IS NOT NULL OR notEmpty(facts.shadow))
        )).2 AS rulings,
        arraySort(e -> e.1, groupArrayIf(
            (version, (facts.model, facts.input_tokens, facts.output_tokens, facts.cost_usd)), type IN ('step.proposed', 'tactic.answered', 'model.called')
        )).2 AS proposals,
        arraySort(groupArrayIf((version, facts.waited_ns / 1e9), type = 'tactic.settled' AND facts.code != 'ERR_OPTION_UNLISTED')).2 AS tactics_s,
        -- Both newest first.
        arrayFlatten(arrayReverseSort(e -> e.1, groupArrayIf((version, facts.spans), notEmpty(facts.spans))).2) AS heard,
        arrayFlatten(arrayReverseSort(groupArrayIf((version, CAST(facts.repeats AS Array(Tuple(String, Bool)))), notEmpty(facts.repeats))).2) AS revised
    FROM events FINAL
    WHERE /* from here */ (project, opened_ns, stream) IN (
        SELECT project, opened_ns, stream FROM events
        WHERE batch = {batch:UInt64} AND startsWith(stream, 'intent/')
    ) /* to here */
    GROUP BY project, opened_ns, stream
    HAVING max(opening)
),
-- Of each span id the latest version stands, and so does the latest word on whether it repeats
-- another. First occurrences are found by numbering, since a search for each would be quadratic.
sifted AS (
    SELECT * EXCEPT (heard, revised),
        arrayFilter((s, n) -> n = 1, heard, arrayEnumerateUniq(heard.id)) AS spans,
        arrayFilter((r, n) -> r.2 AND n = 1, revised, arrayEnumerateUniq(revised.1)).1 AS repeated,
        last_state IN ('completed', 'failed', 'cancelled', 'handed_off') AS has_ended,
        arrayPopFront(arrayDifference(timeline.2)) AS gaps_ns,
        arrayPopBack(timeline.3) AS gap_states
    FROM gathered
),
timed AS (
    SELECT *,
        arrayFilter((s, n) -> n = 1, spans, arraySlice(arrayEnumerateUniq(arrayConcat(repeated, spans.id)), length(repeated) + 1)) AS counted,
        least(requested_ns, if(observed, arrayReduce('min', spans.start_ns), opened_ns)) AS start_ns,
        -- When an abandoned intent really stopped is not known.
        if(has_ended AND cause != 'abandoned', (if(observed, arrayReduce('max', spans.end_ns), ended_ns) - start_ns) / 1e9, NULL) AS latency_s,
        -- A stall lasts from a failure until that action, or its alternative, is settled again.
        arrayMap(
            s -> (s.2, coalesce(nullIf(arrayFirst(n -> n.1 > s.1 AND s.3 IN (n.3, n.4), settled).2, 0), ended_ns)),
            arrayFilter(s -> critical AND s.5 IN ('retry', 'alternative', 'person'), settled)
        ) AS stalls
    FROM sifted
),
tried AS (
    WITH arrayFilter(s -> s.kind = 'tool', counted) AS tools
    SELECT *,
        arrayConcat(approved, tools.name) AS actions,
        arrayMap(s -> (s.end_ns - s.start_ns) / 1e9, counted) AS spans_s,
        arrayMap(s -> assumeNotNull(s), arrayFilter(s -> s IS NOT NULL, arrayMap(s -> (s.end_ns - s.asked_ns) / 1e9, counted))) AS answers_s,
        arrayConcat(reports, arrayMap(s -> (
            s.name, multiIf(s.failed, 'FAILED', s.unanswered, 'UNKNOWN', 'SUCCESS'), if(s.failed AND s.error_code = '', 'FAILED', s.error_code),
            true, s.failed, false, false,
            (s.end_ns - s.start_ns) / 1e9, NULL, NULL, NULL,
            0, 0,
            '', false, NULL,
            s.id, NOT (s.failed OR s.unanswered)
        ), tools)) AS attempts
    FROM timed
)
SELECT
    project, opened_ns, substring(stream, 8), event_count, first_position, last_position, arrayMax(timeline.2),
    agent, last_goal, observed, governed_by, conversation, tags, last_state, coalesce(start_ns, opened_ns), latency_s,
    if(
        observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'model', spans_s, counted.kind)),
        arraySum((gap, s) -> gap * (s = 'running'), gaps_ns, gap_states) / 1e9
    ),
    if(
        observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'tool', spans_s, counted.kind)),
        -- Of the time that actions were out, the Harness has what it reported, and retries' delays.
        least(
            arraySum((gap, s) -> gap * (s IN ('waiting_external', 'retrying', 'rolling_back')), gaps_ns, gap_states) / 1e9,
            reported_s + arraySum((gap, s) -> gap * (s = 'retrying'), gaps_ns, gap_states) / 1e9
        )
    ),
    if(
        observed, arrayReduce('sum', arrayFilter((s, kind) -> kind = 'person', spans_s, counted.kind)),
        arraySum((gap, s) -> gap * (s IN ('waiting_human', 'needs_input', 'paused')), gaps_ns, gap_states) / 1e9
    ),
    missed_deadline,
    multiIf(
        last_state = 'completed' OR NOT has_ended, '',
        NOT observed, cause,
        last_state = 'handed_off', 'hand_off',
        coalesce(nullIf(arrayMax(s -> if(s.root OR s.kind = 'run', s.error_code, ''), spans), ''), 'run_failed')
    ),
    verdict, verdict_source, review, policies, actions,
    arrayMap(
        (t, v) -> (t.1, t.2, t.3, t.4, t.5, t.6, t.7 OR v != '', (t.7 AND t.3 != '') OR v = 'wrong', t.8, t.9, t.10, t.11, t.12, t.13, t.14, t.15, t.16),
        attempts,
        arrayMap(t -> if(t.18, (action_verdicts[indexOf(action_verdicts.2, t.17)]).3, ''), attempts)
    ),
    recoveries, rulings,
    arrayFilter(
        c -> c.1 != '' OR coalesce(c.2, c.3) IS NOT NULL OR c.4 IS NOT NULL,
        arrayConcat(proposals, arrayZip(counted.model, counted.input_tokens, counted.output_tokens, counted.cost_usd))
    ),
    if(empty(answers_s) AND conversation != '' AND last_state = 'completed' AND latency_s IS NOT NULL, [assumeNotNull(latency_s)], answers_s),
    tactics_s, stalls, arrayMax(s -> coalesce(s.2, 9223372036854775807), stalls)
FROM tried
