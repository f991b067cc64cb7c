# What the chart's PodMonitors do, for a Prometheus without the operator. It keeps all of the sidecars' series.
scrape_configs:
  - job_name: fr-exporter
    scrape_interval: 5s
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: fr-exporter/mode}
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_phase]
        regex: fr-exporter;Running
      - {source_labels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", target_label: __address__, replacement: "$1:19870"}
      - {source_labels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", target_label: __address__, replacement: "[$1]:19870"}
      - {target_label: app, replacement: fr-exporter}
      - {source_labels: [__meta_kubernetes_pod_label_fr_exporter_hub], target_label: hub}
      - {source_labels: [__meta_kubernetes_pod_annotation_fr_exporter_page_url], target_label: page_url}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
