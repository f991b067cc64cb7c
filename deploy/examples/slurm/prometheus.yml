# For nodes that run fr-exporter.service, and a hub on `login` with the password in FR_EXPORTER_WEB_PASSWORD:
#   fr-exporter serve --sidecars 'gpu[001-002]:870' --web.private-metrics --web.listen-address :870
scrape_configs:
  - job_name: fr-exporter
    scrape_interval: 5s
    honor_labels: true
    basic_auth: {username: prometheus, password_file: fr-exporter.password}
    static_configs:
      - targets: ["gpu001:870", "gpu002:870"]
        labels: {app: fr-exporter, namespace: slurm}
      - targets: ["login:870"]
        labels: {app: fr-exporter, namespace: slurm, hub: slurm}
