rule_files: [../../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: tutti_straggler_lost_ratio{group="world", group_id="1", rank="2", host="node1", cause="late"}
        values: 0.05x10
      - series: tutti_straggler_lost_ratio{group="dp", group_id="2", rank="2", host="node1", cause="late"}
        values: 0.05x10
      - series: tutti_stalled_seconds{group="dp", group_id="2", rank="0", host="node0"}
        values: 0+60x10
      - series: tutti_group_failed{group="dp", group_id="2"}
        values: 0 0 0 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: TuttiStraggler}
      - {eval_time: 2m, alertname: TuttiCallStalled}
      - {eval_time: 2m, alertname: TuttiGroupFailed}
      - eval_time: 6m
        alertname: TuttiStraggler
        exp_alerts:
          - exp_labels: {severity: warning, host: node1, rank: "2", cause: late}
            exp_annotations: {summary: Rank 2 on node1 costs the other ranks 5% of their time (late).}
      - eval_time: 6m
        alertname: TuttiCallStalled
        exp_alerts:
          - exp_labels: {severity: critical, group: dp, group_id: "2"}
            exp_annotations: {summary: A call on group dp has made no progress for 6m 0s. Run `tutti status --stacks`.}
      - eval_time: 6m
        alertname: TuttiGroupFailed
        exp_alerts:
          - exp_labels: {severity: critical, group: dp, group_id: "2"}
            exp_annotations: {summary: An error has broken group dp.}
