# Prometheus rules for the metrics of `tutti status --prometheus`. List this file under `rule_files`.
groups:
  - name: tutti
    rules:
      - alert: TuttiStraggler
        # One alert for a rank, however many groups and exporters show it.
        expr: max by (host, rank, cause) (tutti_straggler_lost_ratio) > 0.03
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rank {{ $labels.rank }} on {{ $labels.host }} costs the other ranks {{ $value | humanizePercentage }}
            of their time ({{ $labels.cause }}).

      - alert: TuttiCallStalled
        expr: max by (group, group_id) (tutti_stalled_seconds) > 120
        labels:
          severity: critical
        annotations:
          summary: >-
            A call on group {{ $labels.group }} has made no progress for {{ $value | humanizeDuration }}.
            Run `tutti status --stacks`.

      - alert: TuttiGroupFailed
        # The ranks of a failed group often exit soon after, and their metrics go with them.
        expr: max by (group, group_id) (max_over_time(tutti_group_failed[10m])) == 1
        labels:
          severity: critical
        annotations:
          summary: An error has broken group {{ $labels.group }}.
