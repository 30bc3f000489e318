# For Prometheus's own prometheus.yml. Put alerts.yml, and the metrics.token that `fallow keys`
# makes, beside it. Each daemon needs web.listen in its config.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: fallow-manager
    authorization: {credentials_file: metrics.token}
    static_configs:
      - targets: ["head:7471"]
  - job_name: fallow-executor
    authorization: {credentials_file: metrics.token}
    static_configs:
      - targets: ["node01:7472", "node02:7472"]
