name: demo-shipping
agents: [shipping]
done_when: size(results.print_label) > 0

actions:
  look_up_order:
    effect: read
    fallback_plan: {retry_times: 2, retry_delay_ms: 50}
  print_label:
    effect: write
    fallback_plan: {retry_times: 0}
