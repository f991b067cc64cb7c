"""The source of the dashboards in grafana/dashboards. `make dashboards` writes them."""
