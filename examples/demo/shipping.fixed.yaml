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

rules: # the fix
  - id: latest-address
    clause: Dispatch 2.1
    action: print_label
    deny: size(intent.inputs) > 0 && params.address != intent.inputs[size(intent.inputs) - 1].address
    message: The label must carry the address that the customer gave last.
