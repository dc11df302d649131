groups:
  - name: stagecopy
    rules:
      # This uses the timestamp and not the lag, so it also fires if the metrics file is no longer written.
      - alert: StagingTableLate
        expr: time() - stagecopy_table_current_timestamp_seconds - stagecopy_table_period_seconds > 2 * 3600
        annotations:
          summary: "{{ $labels.table }} of {{ $labels.copy_job }} is over two hours behind its source"
      # Its table may be current, while another that fails holds all views back.
      - alert: StagingViewLate
        expr: (stagecopy_table_published_lag_seconds < Inf) - stagecopy_table_period_seconds > 2 * 3600
        annotations:
          summary: "The view of {{ $labels.table }} of {{ $labels.copy_job }} is over two hours behind its source"
      # Such a table or view has no timestamp.
      - alert: StagingTableNeverCopied
        expr: stagecopy_table_lag_seconds == Inf or stagecopy_table_published_lag_seconds == Inf
        for: 2h
        annotations:
          summary: "{{ $labels.table }} of {{ $labels.copy_job }} has no complete copy"
      - alert: StagingTableFailing
        expr: stagecopy_table_last_run_success == 0
        for: 1h
        annotations:
          summary: "{{ $labels.table }} of {{ $labels.copy_job }} has not been copied; `stagecopy status` says why"
      - alert: StagingAuditOverdue
        expr: stagecopy_table_audit_overdue == 1
        for: 6h
        annotations:
          summary: "The runs of {{ $labels.copy_job }} leave too little time to audit {{ $labels.table }}"
      # The rules above are silent when their gauges are absent. This one fires if there are none at
      # all, and for a day after those of one job have gone.
      - alert: StagingMetricsMissing
        expr: >
          absent(stagecopy_table_lag_seconds)
          or (group by (copy_job) (last_over_time(stagecopy_table_lag_seconds[1d]))
          unless group by (copy_job) (stagecopy_table_lag_seconds))
        for: 30m
        annotations:
          summary: 'No metrics arrive from {{ or $labels.copy_job "any stagecopy job" }}'
