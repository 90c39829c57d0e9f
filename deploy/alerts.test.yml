rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'fourfold_group_dead_letters_total{key="orders",group="workers"}', values: 0x10 1x10}
      - {series: 'fourfold_group_held_back{key="orders",group="workers"}', values: 49975x60}
      - {series: fourfold_free_disk_bytes, values: 100000-500x60}
      - {series: fourfold_min_free_disk_bytes, values: 1000x60}
      - {series: 'fourfold_calls_total{rpc="StreamService/Read",code="DATA_LOSS"}', values: _x10 1x10}
    alert_rule_test:
      - {alertname: FourfoldUnreadable, eval_time: 9m, exp_alerts: []}
      - alertname: FourfoldUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: page, rpc: StreamService/Read, code: DATA_LOSS}
            exp_annotations: {summary: A file is damaged. Run fourfold verify}
      - {alertname: FourfoldDeadLetters, eval_time: 9m, exp_alerts: []}
      - alertname: FourfoldDeadLetters
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: ticket, key: orders, group: workers}
            exp_annotations: {summary: Group workers of orders gave up on entries}
      - alertname: FourfoldDiskNearLimit
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "At this rate, writes fail with DISK_FULL within four hours"}
      - alertname: FourfoldOrderBlocked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, key: orders, group: workers}
            exp_annotations: {summary: Group workers of orders holds many entries back behind a few}
  - interval: 1m
    input_series:
      - {series: 'fourfold_group_dead_letters_total{key="orders",group="left"}', values: 0x10 5x60}
      - {series: 'fourfold_group_waiting_dead_letters{key="orders",group="left"}', values: 0x10 5x60}
      - {series: 'fourfold_group_dead_letters_total{key="orders",group="redriven"}', values: 0x10 5x60}
      - {series: 'fourfold_group_waiting_dead_letters{key="orders",group="redriven"}', values: 0x10 5 0x59}
      - {series: 'fourfold_group_lag_seconds{key="orders",group="left"}', values: 0+60x70}
      - {series: 'fourfold_group_active_consumers{key="orders",group="left"}', values: 0x70}
      - {series: 'fourfold_group_lag_seconds{key="orders",group="redriven"}', values: 0+60x70}
      - {series: 'fourfold_group_active_consumers{key="orders",group="redriven"}', values: 2x70}
    alert_rule_test:
      - alertname: FourfoldDeadLetters
        eval_time: 13m
        exp_alerts: &only_those_that_wait
          - exp_labels: {severity: ticket, key: orders, group: left}
            exp_annotations: {summary: Group left of orders gave up on entries}
      - {alertname: FourfoldDeadLetters, eval_time: 60m, exp_alerts: *only_those_that_wait}
      - {alertname: FourfoldGroupUnattended, eval_time: 15m, exp_alerts: []}
      - alertname: FourfoldGroupUnattended
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: ticket, key: orders, group: left}
            exp_annotations: {summary: "Group left of orders has old entries, and no consumer reads them"}
