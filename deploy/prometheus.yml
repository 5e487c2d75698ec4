global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: collector
    # Keeps each sender's service name as `job`, and its process as `instance`.
    honor_labels: true
    static_configs:
      - targets: ["jaeger:8889"]
