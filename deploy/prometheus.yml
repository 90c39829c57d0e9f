# Scrapes the pods of statefulset.yaml, in the namespace fourfold.
rule_files: [alerts.yml]
scrape_configs:
  # alerts.yml knows the job by this name.
  - job_name: fourfold
    # A token with monitor=*. Without that right, the alerts on groups never fire.
    authorization: {credentials_file: /etc/prometheus/fourfold/token}
    # By name, so that a pod which is gone counts as down. Discovery would drop it from the list.
    static_configs:
      - targets:
          - fourfold-1.fourfold-peers.fourfold.svc:9090
          - fourfold-2.fourfold-peers.fourfold.svc:9090
          - fourfold-3.fourfold-peers.fourfold.svc:9090
