# Alert rules for a Prometheus that scrapes /metrics under the job name "keywatch". See docs/metrics.md.
groups:
  - name: keywatch
    rules:
      - alert: KeywatchDown
        expr: up{job="keywatch"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Keywatch does not answer, or refuses the token."
      - alert: KeywatchNotWorking
        expr: keywatch_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The scheduler or a worker is missing. /healthz says which."
      - alert: KeywatchJobsPilingUp
        expr: keywatch_jobs_due > 100
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Over 100 jobs have been waiting in the queue {{ $labels.queue }} for two hours."
      - alert: KeywatchAlertsUndelivered
        expr: keywatch_alert_destinations_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "An alert destination is failing. Its delivery log says why."
  - name: keywatch-fleet
    rules:
      - alert: RedisUnreachable
        expr: keywatch_instance_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keywatch cannot reach {{ $labels.instance_name }}."
      - alert: RedisMemoryNearlyFull
        expr: keywatch_memory_used_bytes / keywatch_memory_max_bytes > 0.9 and keywatch_memory_evicts == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance_name }} is at {{ $value | humanizePercentage }} of maxmemory."
      - alert: RedisMemoryFullSoon
        expr: keywatch_memory_full_timestamp_seconds - time() < 7 * 86400 unless keywatch_memory_evicts == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance_name }} is forecast to reach maxmemory within a week."
      - alert: RedisSeriousFindings
        expr: keywatch_serious_findings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance_name }} has findings of high or critical severity: {{ $value }}."
      - alert: RedisScanFailed
        expr: keywatch_scan_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last scan of {{ $labels.instance_name }} failed or was incomplete."
      - alert: RedisScanOverdue
        expr: keywatch_scan_overdue == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The scan of {{ $labels.instance_name }} is overdue."
  - name: keywatch-remedies
    rules:
      - alert: RemedyFailed
        expr: keywatch_requests_failed_last_day > 0
        labels: {severity: warning}
        annotations:
          summary: "A remedy of the team {{ $labels.team }} failed in the last day."
      - alert: RemedyLeftTombstone
        expr: keywatch_tombstones_left > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A remedy of the team {{ $labels.team }} left a tombstone on a server."
      - alert: RemedyAwaitsApproval
        expr: time() - keywatch_approval_wanted_timestamp_seconds > 12 * 3600
        labels: {severity: info}
        annotations:
          summary: "A request of the team {{ $labels.team }} has waited 12 hours for approval."
      - alert: RemediesStopped
        expr: keywatch_remedies_stopped == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The stop switch has been pulled for an hour."
