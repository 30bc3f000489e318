# In each, all is well for the first five minutes.
rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series: [{series: 'up{job="fallow-manager"}', values: 1x4 0x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FallowManagerDown"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_manager_recording', values: 1x4 0x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="FallowNotRecording"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_manager_granting', values: 1x4 0x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="FallowNotGranting"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'up{job="fallow-executor"}', values: 1x4 0x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FallowExecutorDown"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_executor_registered', values: 1x4 0x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FallowExecutorCutOff"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_executor_incidents_total{kind="worker_stuck"}', values: 0x4 1x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FallowWorkerStuck"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_manager_incidents_total{kind="node_lost"}', values: 0x4 0+1x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="FallowNodesFlapping"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'fallow_executor_config_stale', values: 0x4 1x60}]
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FallowConfigStale"}', value: 1}]
