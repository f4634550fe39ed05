name: demo-inspection
agents: [inspection]

stages:
  measuring: {next: [grading], actions: [photograph, photograph_spare, measure]}
  grading:
    requires: size(results.measure) > 0
done_when:
  - {test: size(results.grade) > 0, message: The panel has no grade.}
budget: {steps: 10, repeats: 2}

actions:
  photograph:
    effect: read
    limits: {timeout_s: 3}
    check: output.width_px > 0
    fallback_plan:
      retry_times: 1
      retry_delay_ms: 100
      alternative: {action_type: photograph_spare}
  photograph_spare:
    effect: read
    fallback_plan: {retry_times: 0}
  measure:
    effect: read
    check: output.scratch_mm >= 0
    fallback_plan: {retry_times: 1}
  grade:
    effect: write
    params:
      type: object
      required: [panel, grade]
      properties:
        panel: {type: string}
        grade: {enum: [pass, minor, severe]}
    check: output.grade == params.grade
    fallback_plan: {retry_times: 0}

rules:
  - id: long-scratch-is-severe
    clause: Surface standard 6.2
    action: grade
    deny: params.grade != "severe" && results.measure.exists(it, it.scratch_mm > 5)
    message: A scratch over 5 mm must be graded severe.
    shadow: false
