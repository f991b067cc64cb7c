#!/usr/bin/env python3
"""Cordons the culprit's node on Kubernetes, so that the job's next attempt lands elsewhere.

It needs only Python, so it runs in the hub's image. The hub's service account must be allowed to do it:

    kubectl create clusterrole fr-exporter-cordon --verb=list,patch --resource=nodes
    kubectl create clusterrolebinding fr-exporter-cordon --clusterrole=fr-exporter-cordon \\
        --serviceaccount=NAMESPACE:ACCOUNT

`kubectl get nodes -L fr-exporter/incident` shows which incident cordoned a node, and `kubectl uncordon` undoes it.
"""

import argparse
import json
import os
import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

LABEL = "fr-exporter/incident"


def call(account, method, path, body=None):
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    url = f"https://{f'[{host}]' if ':' in host else host}:{port}/api/v1/{path}"
    token = (account / "token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=account / "ca.crt"))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=20) as answer:
            return json.load(answer)
    except urllib.error.HTTPError as error:
        sys.exit(f"{method} {path}: {error.code} {error.read().decode(errors='replace')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--at-most", type=int, default=4, help="nodes cordoned at once: a bug hangs jobs everywhere")
    parser.add_argument("--account", type=Path, default=Path("/var/run/secrets/kubernetes.io/serviceaccount"))
    args, incident = parser.parse_args(), json.load(sys.stdin)

    nodes = {
        culprit["node"]
        for culprit in incident["culprits"]
        if culprit["node"] and culprit["cause"] not in ("mismatch", "deadlock") and culprit["kind"] != "exception"
    }
    nodes |= {incident["vanished_node"]} if incident["vanished_node"] else set()
    query = urllib.parse.urlencode({"labelSelector": LABEL, "fieldSelector": "spec.unschedulable=true"})
    cordoned = {node["metadata"]["name"] for node in call(args.account, "GET", f"nodes?{query}")["items"]}
    if len(cordoned | nodes) > args.at_most:
        sys.exit(f"not cordoning {', '.join(sorted(nodes))}: that would make more than {args.at_most} nodes")
    for node in sorted(nodes):
        change = {"metadata": {"labels": {LABEL: incident["id"]}}, "spec": {"unschedulable": True}}
        call(args.account, "PATCH", f"nodes/{urllib.parse.quote(node, safe='')}", change)
        print(f"cordoned {node}")


if __name__ == "__main__":
    main()
