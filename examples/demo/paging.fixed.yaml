name: demo-paging
agents: [paging]
done_when: size(results.send_sms) + size(results.send_email) > 0

actions:
  send_email:
    effect: write
    fallback_plan: {retry_times: 0}
  send_sms:
    effect: write
    fallback_plan:
      retry_times: 2
      retry_delay_ms: 50
      alternative: {action_type: send_email} # the fix
