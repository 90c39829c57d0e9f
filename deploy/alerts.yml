# docs/on-call.md says what to do for each alert, under its name.
groups:
  - name: fourfold
    rules:
      - alert: FourfoldDown
        expr: up{job="fourfold"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: FourfoldNoMajority
        expr: fourfold_cluster_has_quorum == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} refuses calls"}
      - alert: FourfoldPartitionDown
        expr: max without (instance) (fourfold_partition_has_quorum) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The keys in slots {{ $labels.slots }} are out of service"}
      - alert: FourfoldOutboxStuck
        expr: max without (instance) (min_over_time(fourfold_partition_outbox_entries[15m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Fence events or dead letters have not left slots {{ $labels.slots }}"}
      - alert: FourfoldNodeFallingBehind
        expr: min_over_time(fourfold_cluster_lag_records[10m]) > 1000
        labels: {severity: ticket}
        annotations: {summary: "Node {{ $labels.node }} is down or does not keep up"}
      - alert: FourfoldMemoryNearLimit
        expr: fourfold_data_bytes > 0.9 * fourfold_max_memory_bytes
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Writes will soon fail with OOM"}
      - alert: FourfoldDiskNearLimit
        expr: predict_linear(fourfold_free_disk_bytes[30m], 4 * 3600) < fourfold_min_free_disk_bytes
        for: 10m
        labels: {severity: page}
        annotations: {summary: "At this rate, writes fail with DISK_FULL within four hours"}
      - alert: FourfoldUnreadable
        expr: fourfold_calls_total{code="DATA_LOSS"} > 0
        labels: {severity: page}
        annotations: {summary: "A file is damaged. Run fourfold verify"}
      - alert: FourfoldStillDamaged
        expr: fourfold_damaged > 0
        for: 30m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} is damaged, and no peer has mended it"}
      - alert: FourfoldRefusing
        expr: sum without (rpc) (rate(fourfold_calls_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Calls are refused at a limit"}
      - alert: FourfoldSlowSyncs
        expr: histogram_quantile(0.99, rate(fourfold_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The disk is slow, and every write waits for it"}
      - alert: FourfoldCheckpointsStalled
        expr: changes(fourfold_checkpoint_index[15m]) == 0 and fourfold_checkpoint_index < fourfold_applied_index
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "No checkpoint has finished for 20 minutes"}
      - alert: FourfoldReloadFailed
        expr: fourfold_failed_reloads > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "A change of tokens or certificates is not in force"}
      - alert: FourfoldGroupFallingBehind
        expr: fourfold_group_lag > 10000 and deriv(fourfold_group_lag[15m]) > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Group {{ $labels.group }} of {{ $labels.key }} does not keep up"}
      - alert: FourfoldGroupUnattended
        expr: fourfold_group_lag_seconds > 900 and max_over_time(fourfold_group_active_consumers[15m]) == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Group {{ $labels.group }} of {{ $labels.key }} has old entries, and no consumer reads them"}
      - alert: FourfoldEntryStuck
        expr: fourfold_group_oldest_pending_seconds > 3600
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Group {{ $labels.group }} of {{ $labels.key }} holds an entry over an hour old"}
      - alert: FourfoldDeadLetters
        # The second part is for a token that cannot see the dead-letter stream.
        expr: >
          fourfold_group_waiting_dead_letters > 0
          or (increase(fourfold_group_dead_letters_total[15m]) > 0 unless fourfold_group_waiting_dead_letters)
        labels: {severity: ticket}
        annotations: {summary: "Group {{ $labels.group }} of {{ $labels.key }} gave up on entries"}
      - alert: FourfoldOrderBlocked
        expr: fourfold_group_held_back > 10000
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Group {{ $labels.group }} of {{ $labels.key }} holds many entries back behind a few"}
      - alert: FourfoldEntriesLost
        expr: increase(fourfold_group_lost_total[15m]) > 0
        labels: {severity: page}
        annotations: {summary: "Entries of {{ $labels.key }} were trimmed before group {{ $labels.group }} had them"}
