format_version: 1
alerts: {reruns: 2, crash_after: 5m}
datasets:
  clicks:
    source: raw/{date}
    destination: clicks
    schedule: "0 2 * * *"
    publish: {schema: schema.yaml, min_count: 2}
    retention: {partitions: 7}
    form_fields: [workers]
