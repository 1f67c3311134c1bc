# Prometheus alert rules for memcas. Name this file under rule_files.
# docs/monitoring.md says what to do about each alert.
groups:
  - name: memcas
    rules:
      - alert: MemcasDown
        # The second part finds the servers, whatever their job is called.
        expr: up == 0 and on (job, instance) last_over_time(memcas_build_info[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: MemcasNoQuorum
        expr: memcas_cluster_quorum == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot serve pinned keys."

      - alert: MemcasClusterProblem
        expr: memcas_cluster_problem == 1 and memcas_cluster_quorum == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs attention; memcasctl cluster status says why."

      - alert: MemcasFrequentElections
        expr: delta(memcas_cluster_term[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The cluster of {{ $labels.instance }} keeps changing its leader."

      - alert: MemcasReplicaLag
        expr: memcas_cluster_lag_entries > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}, or one of its followers, is far behind."

      - alert: MemcasPeerCertificateExpires
        expr: memcas_cluster_cert_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The peer certificate of {{ $labels.instance }} has less than 14 days left."

      - alert: MemcasPinnedBudgetNearlyFull
        expr: memcas_pinned_bytes / memcas_pinned_limit_maxbytes > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pinned keys take more than 85% of their budget on {{ $labels.instance }}."

      - alert: MemcasReceiptBudgetNearlyFull
        expr: memcas_txn_receipt_bytes / memcas_pinned_limit_maxbytes > 0.85
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Receipts take more than 85% of their budget on {{ $labels.instance }}."

      - alert: MemcasPinnedWritesRefused
        expr: increase(memcas_pinned_no_memory_total[5m]) + increase(memcas_txn_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses pinned writes because a budget is full."

      - alert: MemcasConnectionsRefused
        expr: increase(memcas_rejected_connections_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses connections at its limit."

      - alert: MemcasSlowCommits
        expr: histogram_quantile(0.99, rate(memcas_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of commits take over 250 ms on {{ $labels.instance }}."

      - alert: MemcasSlowRequests
        expr: histogram_quantile(0.99, rate(memcas_request_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of requests take over 500 ms on {{ $labels.instance }}; see stats slowlog."

      - alert: MemcasAccessDenied
        expr: increase(memcas_acl_denied_total[5m]) + increase(memcas_auth_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins or requests."
