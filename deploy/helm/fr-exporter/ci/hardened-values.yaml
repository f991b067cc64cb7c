# Two hubs that read only the namespaces named, with TLS and passwords throughout.
image:
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [registry]
injection:
  enabled: true
webConfigSecret: fr-exporter-web
hub:
  shards:
    vision: {namespaces: [default], externalUrl: "https://vision.example.org/"}
    speech: {namespaces: [restricted, unwatched], selector: team=speech}
  webConfigSecret: hub-web
  sidecarsConfigSecret: hub-client
  envSecrets: [hub-notify]
  scriptsConfigMap: on-hang
  env: {FR_EXPORTER_ON_HANG: /scripts/cordon_node.py}
  persistence:
    enabled: true
  monitor: &access
    scheme: https
    tlsConfig:
      serverName: fr-exporter
      ca:
        secret: {name: scrape, key: ca.crt}
    basicAuth:
      username: {name: scrape, key: username}
      password: {name: scrape, key: password}
podMonitor:
  <<: *access
  namespaces: [default, restricted, unwatched]
networkPolicy:
  enabled: true
  isolatedNamespaces: [unwatched]
prometheusRule:
  alertLabels: {team: training}
  disabled: [EventCacheMissing]
  runbookUrl: https://wiki.example.org/fr-exporter
