name: Demo line (simulated)
customer: Example Motors
agent: inspection
timezone: Asia/Shanghai
service_hours: {days: [mon, tue, wed, thu, fri], from: "08:00", to: "16:00"}

objectives:
  - {kpi: latency, within_s: 8, at_least: 98%}
  - {kpi: downtime, at_most_minutes: 3}
  - {kpi: review_pass_rate, at_least: 95%}
  - {kpi: action_false_success_rate, at_most: 0.3%}
  - {kpi: false_success_rate, at_most: 2%, min_verified: 300}
