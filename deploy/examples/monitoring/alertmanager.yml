# Put this route before any broader one. Each hung job is one notification, listing its culprits.
route:
  receiver: default
  routes:
    - receiver: training-on-call
      matchers: [alertname=~"CollectiveDesync|CollectiveStalled|JobStandsStill", severity="critical"]
      group_by: [namespace, training_job]
      group_wait: 5s
      group_interval: 30s

receivers:
  - name: default
  - name: training-on-call
