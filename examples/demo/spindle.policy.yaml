name: demo-spindle
agents: [spindle]

actions:
  slow_down:
    effect: write

reflexes:
  vibration:
    description: Slow the spindle before a worn bearing damages it.
    when: sample.vibration_mm_s > 7.1
    action: slow_down
    params: {rpm: 600}
