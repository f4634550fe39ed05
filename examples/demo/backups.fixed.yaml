name: demo-backups
agents: [backups]
done_when: size(results.prune_backups) > 0

actions:
  prune_backups:
    effect: write
    params:
      type: object
      required: [host, keep_days]
      properties:
        host: {type: string}
        keep_days: {type: integer, minimum: 1}
    fallback_plan: {retry_times: 0}
    check: output.keep_days == params.keep_days # the fix
