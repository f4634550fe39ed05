name: demo-rollout
agents: [rollout]
done_when: size(results.start_workers) > 0

actions:
  start_workers:
    effect: write
    fallback_plan: {retry_times: 0}
    level: READY_FOR_TRAFFIC # the fix
