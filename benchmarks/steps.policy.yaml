name: steps
actions:
  act:
    effect: write
    params:
      type: object
      required: [order, amount, note]
      properties:
        order: {type: string, pattern: "^W[0-9]+$"}
        amount: {type: number, exclusiveMinimum: 0, maximum: 5000}
        note: {type: string}
    fallback_plan: {retry_times: 0}
rules:
  - id: limit
    action: act
    deny: params.amount > 1000 && params.order != "W0"
