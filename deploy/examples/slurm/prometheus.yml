# For nodes that run fr-exporter.service, and a hub on `login`:
#   fr-exporter serve --sidecars 'gpu[001-002]:19870' --web.listen-address :19870
scrape_configs:
  - job_name: fr-exporter
    scrape_interval: 5s
    honor_labels: true
    static_configs:
      - targets: ["gpu001:19870", "gpu002:19870"]
        labels: {app: fr-exporter, namespace: slurm}
      - targets: ["login:19870"]
        labels: {app: fr-exporter, namespace: slurm, hub: slurm}
