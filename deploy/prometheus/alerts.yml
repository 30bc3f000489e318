groups:
  - name: fallow
    rules:
      - alert: FallowManagerDown
        expr: up{job="fallow-manager"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The manager does not answer, so no lease is granted.
          description: See systemctl status fallow-manager on {{ $labels.instance }}.
      - alert: FallowNotRecording
        expr: fallow_manager_recording == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Usage is not being stored.
          description: The manager's log says why. Its disk may be full.
      - alert: FallowNotGranting
        expr: fallow_manager_granting == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An operator has stopped all grants, or Slurm does not answer.
          description: Run fallow doctor.
      - alert: FallowExecutorDown
        expr: up{job="fallow-executor"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An executor does not answer.
          description: See systemctl status fallow-executor on {{ $labels.instance }}.
      - alert: FallowExecutorCutOff
        expr: fallow_executor_registered == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An executor is not registered with the manager.
          description: Run fallow doctor on {{ $labels.instance }}.
      - alert: FallowWorkerStuck
        expr: increase(fallow_executor_incidents_total{kind="worker_stuck"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A killed worker would not die, and may hold memory that a job needs.
          description: Look for a hung file system or driver on {{ $labels.instance }}.
      - alert: FallowNodesFlapping
        expr: increase(fallow_manager_incidents_total{kind="node_lost"}[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Nodes keep dropping out.
          description: The manager's page lists them.
      - alert: FallowConfigStale
        expr: fallow_manager_config_stale == 1 or fallow_executor_config_stale == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A daemon's config file is not all in effect.
          description: The log on {{ $labels.instance }} says why. Fix the file, or restart the daemon.
