apiVersion: v2
name: millrace
description: A distributed stream processor with exactly-once results
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
