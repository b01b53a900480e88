# Example Prometheus rules for `--admin-listen` and `quorate metrics`. They expect the scrape job to be named "quorate".
groups:
  - name: quorate
    rules:
      - alert: QuorateProxyDown
        expr: up{job="quorate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "quorate on {{ $labels.instance }} does not answer. See journalctl -u quorate-node, or -u quorate for a proxy alone."

      - alert: QuorateNoMemberAnswers
        expr: quorate_proxy_ready == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No etcd member answers {{ $labels.instance }}. Run quorate health there."

      - alert: QuorateForeignCluster
        expr: quorate_proxy_member_state{state="stranger"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} is not in the cluster that {{ $labels.instance }} serves. After a restore, run quorate adopt."

      - alert: QuorateMemberUnhealthy
        expr: |
          quorate_proxy_member_state{state=~"silent|down"} == 1
            unless ignoring (state) quorate_proxy_member_drained == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} is {{ $labels.state }}, as seen from {{ $labels.instance }}."

      - alert: QuorateMemberUnusable
        expr: quorate_proxy_member_usable == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "New connections to {{ $labels.url }} fail their TLS handshake. Run quorate doctor."

      - alert: QuorateMemberFlapping
        expr: increase(quorate_proxy_member_failures_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} keeps failing, outside any maintenance. Check its disk and its network."

      - alert: QuorateMaintenanceOverdue
        expr: max by (job, member) (quorate_proxy_member_drained) == 1
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} has been drained for two hours. See quorate maintenance list."

      - alert: QuorateRefusingClients
        expr: increase(quorate_proxy_refused_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The proxy on {{ $labels.instance }} keeps refusing clients: {{ $labels.reason }}."

      - alert: QuorateNearConnectionLimit
        expr: quorate_proxy_clients / quorate_proxy_max_connections > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The proxy on {{ $labels.instance }} is near its limit of connections. Look for a client that leaks them."

      # The rest are for `quorate metrics`, or a managed node's --admin-listen. Each node reports the whole cluster.
      - alert: QuorateNoQuorum
        expr: quorate_cluster_state{state=~"no-quorum|unreachable"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "etcd is {{ $labels.state }}, as seen from {{ $labels.instance }}. Run quorate health there."

      - alert: QuorateNoVoterToSpare
        expr: max by (job) (quorate_cluster_can_lose) == 0 and max by (job) (quorate_cluster_voters) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "etcd cannot lose another member. Run quorate health."

      - alert: QuorateAlarm
        expr: max by (job, alarm) (quorate_cluster_alarm) == 1
        labels: { severity: critical }
        annotations:
          summary: "etcd's {{ $labels.alarm }} alarm blocks writes. Run quorate doctor."

      - alert: QuorateNearQuota
        expr: max by (job, member) (quorate_member_db_size_bytes / quorate_member_quota_bytes) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The database of {{ $labels.member }} is over 80 % of its quota. Run quorate doctor."

      - alert: QuorateFillingUp
        expr: max by (job, member) (predict_linear(quorate_member_db_in_use_bytes[1h], 4 * 3600) / quorate_member_quota_bytes) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the database of {{ $labels.member }} reaches its quota within four hours. Run quorate top."

      - alert: QuorateCertificateExpiring
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, {{ $labels.certificate }} expires within 14 days. Run quorate doctor there."

      - alert: QuorateClientNotRenewed
        expr: max by (job, client, node) (quorate_client_renewal_failing) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.client }} on {{ $labels.node }} is not being renewed. Run quorate doctor."

      - alert: QuorateBackupOld
        expr: time() - max by (job) (quorate_backup_newest_timestamp_seconds) > 26 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The newest snapshot of etcd is more than 26 hours old. Run quorate snapshot list."

      - alert: QuorateNoBackup
        expr: max by (job) (quorate_backup_snapshots) == 0
        for: 26h
        labels: { severity: warning }
        annotations:
          summary: "The catalog in etcd has no snapshot. Schedule quorate snapshot save."

      - alert: QuorateBackupsUnseen
        expr: max by (job) (quorate_backup_catalog_readable) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The age of etcd's backups cannot be told. Let quorate's user read /quorate/v1/snapshots/."

      - alert: QuorateNodeBackupsFailing
        expr: quorate_node_backups_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Snapshots or the journal fail on {{ $labels.instance }}. Run quorate node status there."

      - alert: QuorateJournalBehind
        expr: quorate_journal_lag_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The journal that {{ $labels.instance }} writes is over a minute behind. Run quorate node status there."

      - alert: QuorateDiskShort
        expr: quorate_disk_free_bytes < quorate_disk_reserve_bytes
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "etcd on {{ $labels.instance }} is running out of disk at {{ $labels.folder }}. Free some space there."
