# The least that Prometheus needs. The alerts expect the job to be called `headgate`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: headgate
    static_configs:
      - targets: ["127.0.0.1:9190"]
