name: demo-refunds
agents: [demo-refunds]

stages:
  triage: {next: [refund]}
  refund:
    requires: size(results.look_up_order) > 0
done_when:
  - {test: size(results.refund) > 0, message: No refund has been made.}
budget: {steps: 12, repeats: 3}

actions:
  look_up_order:
    effect: read
    params:
      type: object
      required: [order]
      properties:
        order: {type: string, pattern: "^W[0-9]+$"}
    fallback_plan: {retry_times: 2, retry_delay_ms: 40, backoff: exponential}
  refund:
    effect: write
    params:
      type: object
      required: [order, amount]
      properties:
        order: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    check: output.refunded == params.amount
    fallback_plan: {retry_times: 0}

quotas:
  - id: demo-one-refund-per-order
    clause: Returns 4.3
    action: refund
    per: params.order
    max_count: 1
    message: This order has had its refund.

rules:
  - id: no-more-than-paid
    clause: Returns 4.1
    action: refund
    deny: "!results.look_up_order.exists(o, o.order == params.order && params.amount <= o.total)"
    message: A refund cannot exceed what was paid for the order.
  - id: large-refund
    clause: Returns 4.2
    action: refund
    ask: params.amount > 100
    message: A person approves refunds above $100.
  - id: the-order-on-the-ticket # in shadow: it would have stopped every false success
    action: refund
    deny: "!intent.goal.contains(params.order)"
    shadow: true
