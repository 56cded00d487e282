format_version: 1
datasets:
  clicks:
    source: raw/{date}
    destination: clicks
    schedule: "0 2 * * *"
    arrival: {marker: _SUCCESS, retries: 3}
    publish: {max_rejected: 1%, silence: notes}
    retention: {keep: 2, grace: 7d}
