# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a job that keeps up raises nothing
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_current_timestamp_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0+300x100 }
      - { series: 'stagecopy_table_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 60x100 }
      - { series: 'stagecopy_table_published_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 60x100 }
      - { series: 'stagecopy_table_period_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
      - { series: 'stagecopy_table_last_run_success{copy_job="dbo.Processing", table="dbo.T"}', values: 1x100 }
      - { series: 'stagecopy_table_audit_overdue{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 7h, exp_samples: [] }

  - name: a metrics file that is no longer written
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_current_timestamp_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
      - { series: 'stagecopy_table_period_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
    alert_rule_test:
      - { alertname: StagingTableLate, eval_time: 2h, exp_alerts: [] }
      - alertname: StagingTableLate
        eval_time: 2h5m
        exp_alerts:
          - exp_labels: &table { copy_job: dbo.Processing, table: dbo.T }
            exp_annotations: { summary: dbo.T of dbo.Processing is over two hours behind its source }

  - name: a table and its view may lag by their period on top
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_current_timestamp_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
      - { series: 'stagecopy_table_published_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 0+300x100 }
      - { series: 'stagecopy_table_period_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 21600x100 }
    alert_rule_test:
      - { alertname: StagingTableLate, eval_time: 8h, exp_alerts: [] }
      - { alertname: StagingViewLate, eval_time: 8h, exp_alerts: [] }
      - alertname: StagingTableLate
        eval_time: 8h5m
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: dbo.T of dbo.Processing is over two hours behind its source }
      - alertname: StagingViewLate
        eval_time: 8h5m
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: The view of dbo.T of dbo.Processing is over two hours behind its source }

  - name: a view that is never published
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: 60x100 }
      - { series: 'stagecopy_table_published_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: +Inf+0x100 }
    alert_rule_test:
      - alertname: StagingTableNeverCopied
        eval_time: 2h
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: dbo.T of dbo.Processing has no complete copy }

  - name: a table that fails from its first run on
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_lag_seconds{copy_job="dbo.Processing", table="dbo.T"}', values: +Inf+0x100 }
      - { series: 'stagecopy_table_last_run_success{copy_job="dbo.Processing", table="dbo.T"}', values: 0x100 }
    alert_rule_test:
      - alertname: StagingTableFailing
        eval_time: 1h
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: "dbo.T of dbo.Processing has not been copied; `stagecopy status` says why" }
      - alertname: StagingTableNeverCopied
        eval_time: 2h
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: dbo.T of dbo.Processing has no complete copy }

  - name: an audit that gets no time
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_audit_overdue{copy_job="dbo.Processing", table="dbo.T"}', values: 1x100 }
    alert_rule_test:
      - alertname: StagingAuditOverdue
        eval_time: 6h
        exp_alerts:
          - exp_labels: *table
            exp_annotations: { summary: The runs of dbo.Processing leave too little time to audit dbo.T }

  - name: no metrics at all
    alert_rule_test:
      - alertname: StagingMetricsMissing
        eval_time: 30m
        exp_alerts:
          - exp_annotations: { summary: No metrics arrive from any stagecopy job }

  - name: one of two jobs falls silent
    interval: 5m
    input_series:
      - { series: 'stagecopy_table_lag_seconds{copy_job="etl.EU", table="dbo.T"}', values: 60x100 }
      - { series: 'stagecopy_table_lag_seconds{copy_job="etl.US", table="dbo.T"}', values: 60 60 stale }
    alert_rule_test:
      - alertname: StagingMetricsMissing
        eval_time: 1h
        exp_alerts:
          - exp_labels: { copy_job: etl.US }
            exp_annotations: { summary: No metrics arrive from etl.US }
