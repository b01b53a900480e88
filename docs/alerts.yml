# Example Prometheus rules for `quorate proxy --admin-listen`. They expect the scrape job to be named "quorate".
groups:
  - name: quorate
    rules:
      - alert: QuorateProxyDown
        expr: up{job="quorate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The proxy on {{ $labels.instance }} does not answer. See journalctl -u quorate."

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
        expr: increase(quorate_proxy_member_transitions_total{state=~"silent|down"}[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} keeps going {{ $labels.state }}. Check its disk and its network."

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
