# Sample Prometheus rules. They expect every role's [monitor] address to be scraped under job="ferry".
groups:
  - name: ferry
    rules:
      - alert: FerryRoleDown
        expr: up{job="ferry"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: FerryRoleNotReady
        expr: ferry_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.role }} at {{ $labels.instance }} cannot work. Its /readyz says what it waits for."}
      - alert: FerryHostsDown
        expr: max(ferry_hosts{state="down"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} enabled hosts send no heartbeat. See `ferry host list`."}
      - alert: FerryOperationsHeldUp
        expr: max(ferry_operations_held_up) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} operations wait for a host, perhaps with their guests off. See `ferry doctor`."}
      - alert: FerryMovesFailing
        expr: sum(increase(ferry_moves_total{outcome="failed"}[30m])) > 2
        labels: {severity: warning}
        annotations: {summary: "Moves are being undone. `ferry move list` gives the causes."}
      - alert: FerryGuestsOffForLong
        expr: histogram_quantile(0.9, sum by (le) (rate(ferry_move_off_seconds_bucket[1h]))) > 10
        labels: {severity: warning}
        annotations: {summary: "One move in ten keeps its guest off for over 10 s. Guests may be writing faster than the link."}
      - alert: FerryMovesQueued
        expr: max(ferry_queue_depth{queue="moves"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Moves have been waiting for slots for an hour. See resize.max_concurrent_moves."}
      - alert: FerryMovesUndecided
        expr: max(ferry_moves_open{state="undecided"}) > 0
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "Moves await a confirm or a revert, and each holds two hosts."}
      - alert: FerrySchedulerSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(ferry_scheduling_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Scheduling takes over a second. A plugin or the database is slow."}
      - alert: FerryAPIOverloaded
        expr: sum(rate(ferry_http_request_seconds_count{status=~"429|5.."}[5m])) / sum(rate(ferry_http_request_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over one request in twenty is turned away or fails."}
      - alert: FerryHostDiskLow
        expr: ferry_host_free_disk_bytes < 10 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.host }} has under 10 GiB free. A full disk pauses its guests."}
      - alert: FerryHostProblem
        expr: ferry_host_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.host }} fails the check {{ $labels.check }}. `ferry doctor` says what to do."}
      - alert: FerryBackupSchedulesBehind
        expr: max by (state) (ferry_backup_schedules{state=~"late|failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} backup schedules are {{ $labels.state }}. `ferry doctor` gives the causes."}
      - alert: FerryStandbyBehind
        expr: max(ferry_standby_longest_lag_seconds) > 60
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A standby is {{ $value }} s behind. `ferry doctor` says which, and why."}
      - alert: FerryStandbyMissing
        expr: max(ferry_standbys{state="failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} protected servers have no standby. `ferry doctor` gives the causes."}
      - alert: FerryFenceDeviceFailing
        expr: max(ferry_fence_checks{state="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The fence devices of {{ $value }} hosts have failed their check. `ferry doctor` gives the causes."}
      - alert: FerryFailoverHeld
        expr: max by (cause) (ferry_failover_held_hosts{cause!="maintenance"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} hosts are down, and are not fenced ({{ $labels.cause }}). See `ferry failover status`."}
      - alert: FerryFailoverServersWaiting
        expr: max(ferry_failover_waiting_servers) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} servers wait on a dead host. `ferry doctor` gives the causes."}
      - alert: FerryFailoverDisarmed
        expr: max(ferry_failover_disarmed) > 0
        for: 12h
        labels: {severity: warning}
        annotations: {summary: "Failover has been disarmed for 12 hours. `ferry failover arm` arms it."}
      - alert: FerryBackupStoreFailing
        expr: ferry_backup_store_failing > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot read the backup store. `ferry doctor` gives the cause."}
      - alert: FerryBackupsDamaged
        expr: sum(max by (status) (ferry_backups{status=~"damaged|missing"})) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} backups cannot be restored. See `ferry doctor`."}
      - alert: FerryOVNChangesWaiting
        expr: max(ferry_ovn_waiting_changes) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} changes to networks and firewalls have not reached OVN. See `ferry doctor`."}
      - alert: FerryOVNUnreachable
        expr: sum(increase(ferry_ovn_passes_total{outcome="unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The conductor cannot compare OVN with the database. See `ferry doctor`."}
      - alert: FerryOVNRefuses
        expr: max(ferry_ovn_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "OVN refuses {{ $value }} networks, ports, groups or routers. The conductor's log says why."}
      - alert: FerryOVNDrifted
        expr: sum(increase(ferry_ovn_repairs_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Something has changed Ferry's rows in OVN, and the conductor has repaired them."}
      - alert: FerryMinionsLost
        expr: ferry_minions_connected < 0.9 * max_over_time(ferry_minions_connected[1h])
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of the minions of cluster {{ $labels.cluster }} have gone."}
      - alert: FerryCertificateExpiring
        expr: ferry_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.path }} on {{ $labels.instance }} runs out within 14 days."}
