name: demo-casework
agents: [casework]
approval_expires_s: 2592000 # 30 days

stages:
  evidence: {next: [notice], actions: [file_evidence]}
  notice:
    requires: >
      ["site report", "photographs", "statement"].all(kind,
        results.file_evidence.exists(it, it.kind == kind))
done_when:
  - {test: size(results.serve_notice) > 0, clause: Procedure 9, message: No notice has been served.}

actions:
  file_evidence:
    effect: write
    idempotent: true
    fallback_plan: {retry_times: 1}
  draft_notice:
    effect: write
    check: size(output.exhibits) == size(results.file_evidence)
    fallback_plan: {retry_times: 0}
  serve_notice:
    effect: irreversible # so it waits for a person
    fallback_plan: {retry_times: 0}

quotas:
  - {id: demo-one-notice-a-case, clause: Procedure 11, action: serve_notice, per: params.case, max_count: 1}
