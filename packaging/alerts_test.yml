# Tests of alerts.yml, for "promtool test rules". In each, the instance "bad" must
# fire the alert, and the instance "good" must not. The values are one minute apart.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: '1 1 0x28'}
      - {series: 'memcas_build_info{instance="bad"}', values: '1 1 stale'}
      - {series: 'up{instance="good"}', values: '1x30'}
      - {series: 'memcas_build_info{instance="good"}', values: '1x30'}
      - {series: 'up{instance="not memcas"}', values: '0x30'}
    alert_rule_test:
      - alertname: MemcasDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad does not answer."}

  - interval: 1m
    input_series:
      - {series: 'memcas_cluster_quorum{instance="bad"}', values: '1 0x29'}
      - {series: 'memcas_cluster_quorum{instance="good"}', values: '1 1 1 1 1 0 1'}
    alert_rule_test:
      - alertname: MemcasNoQuorum
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad cannot serve pinned keys."}

  - interval: 1m
    input_series:
      - {series: 'memcas_cluster_problem{instance="bad"}', values: '1x30'}
      - {series: 'memcas_cluster_quorum{instance="bad"}', values: '1x30'}
      - {series: 'memcas_cluster_problem{instance="good"}', values: '1x30'}
      - {series: 'memcas_cluster_quorum{instance="good"}', values: '0x30'}
    alert_rule_test:
      - alertname: MemcasClusterProblem
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad needs attention; memcasctl cluster status says why."}

  - interval: 1m
    input_series:
      - {series: 'memcas_cluster_term{instance="bad"}', values: '1+1x30'}
      - {series: 'memcas_cluster_term{instance="good"}', values: '1x10 2x20'}
    alert_rule_test:
      - alertname: MemcasFrequentElections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The cluster of bad keeps changing its leader."}

  - interval: 1m
    input_series:
      - {series: 'memcas_cluster_lag_entries{instance="bad"}', values: '20000x30'}
      - {series: 'memcas_cluster_lag_entries{instance="good"}', values: '20000x3 5x26'}
    alert_rule_test:
      - alertname: MemcasReplicaLag
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad, or one of its followers, is far behind."}

  - interval: 1m
    input_series:
      - {series: 'memcas_cluster_cert_expiry_timestamp_seconds{instance="bad"}', values: '1000000x30'}
      - {series: 'memcas_cluster_cert_expiry_timestamp_seconds{instance="good"}', values: '2000000x30'}
    alert_rule_test:
      - alertname: MemcasPeerCertificateExpires
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The peer certificate of bad has less than 14 days left."}

  - interval: 1m
    input_series:
      - {series: 'memcas_pinned_bytes{instance="bad"}', values: '90x30'}
      - {series: 'memcas_pinned_limit_maxbytes{instance="bad"}', values: '100x30'}
      - {series: 'memcas_pinned_bytes{instance="good"}', values: '80x30'}
      - {series: 'memcas_pinned_limit_maxbytes{instance="good"}', values: '100x30'}
    alert_rule_test:
      - alertname: MemcasPinnedBudgetNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Pinned keys take more than 85% of their budget on bad."}

  - interval: 1m
    input_series:
      - {series: 'memcas_txn_receipt_bytes{instance="bad"}', values: '90x30'}
      - {series: 'memcas_pinned_limit_maxbytes{instance="bad"}', values: '100x30'}
      - {series: 'memcas_txn_receipt_bytes{instance="good"}', values: '80x30'}
      - {series: 'memcas_pinned_limit_maxbytes{instance="good"}', values: '100x30'}
    alert_rule_test:
      - alertname: MemcasReceiptBudgetNearlyFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Receipts take more than 85% of their budget on bad."}

  - interval: 1m
    input_series:
      - {series: 'memcas_pinned_no_memory_total{instance="bad"}', values: '0x30'}
      - {series: 'memcas_txn_refused_total{instance="bad"}', values: '0x8 1x21'}
      - {series: 'memcas_pinned_no_memory_total{instance="good"}', values: '7x30'}
      - {series: 'memcas_txn_refused_total{instance="good"}', values: '3x30'}
    alert_rule_test:
      - alertname: MemcasPinnedWritesRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad refuses pinned writes because a budget is full."}

  - interval: 1m
    input_series:
      - {series: 'memcas_rejected_connections_total{instance="bad"}', values: '0x8 1x21'}
      - {series: 'memcas_rejected_connections_total{instance="good"}', values: '7x30'}
    alert_rule_test:
      - alertname: MemcasConnectionsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad refuses connections at its limit."}

  - interval: 1m
    input_series:
      - {series: 'memcas_commit_seconds_bucket{instance="bad",le="0.131072"}', values: '0+50x30'}
      - {series: 'memcas_commit_seconds_bucket{instance="bad",le="1.048576"}', values: '0+100x30'}
      - {series: 'memcas_commit_seconds_bucket{instance="bad",le="+Inf"}', values: '0+100x30'}
      - {series: 'memcas_commit_seconds_bucket{instance="good",le="0.131072"}', values: '0+100x30'}
      - {series: 'memcas_commit_seconds_bucket{instance="good",le="1.048576"}', values: '0+100x30'}
      - {series: 'memcas_commit_seconds_bucket{instance="good",le="+Inf"}', values: '0+100x30'}
    alert_rule_test:
      - alertname: MemcasSlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "More than 1% of commits take over 250 ms on bad."}

  - interval: 1m
    input_series:
      - {series: 'memcas_request_seconds_bucket{instance="bad",le="0.131072"}', values: '0+50x30'}
      - {series: 'memcas_request_seconds_bucket{instance="bad",le="1.048576"}', values: '0+100x30'}
      - {series: 'memcas_request_seconds_bucket{instance="bad",le="+Inf"}', values: '0+100x30'}
      - {series: 'memcas_request_seconds_bucket{instance="good",le="0.131072"}', values: '0+100x30'}
      - {series: 'memcas_request_seconds_bucket{instance="good",le="1.048576"}', values: '0+100x30'}
      - {series: 'memcas_request_seconds_bucket{instance="good",le="+Inf"}', values: '0+100x30'}
    alert_rule_test:
      - alertname: MemcasSlowRequests
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "More than 1% of requests take over 500 ms on bad; see stats slowlog."}

  - interval: 1m
    input_series:
      - {series: 'memcas_acl_denied_total{instance="bad"}', values: '0+1x30'}
      - {series: 'memcas_auth_errors_total{instance="bad"}', values: '0x30'}
      - {series: 'memcas_acl_denied_total{instance="good"}', values: '0x12 1x17'}
      - {series: 'memcas_auth_errors_total{instance="good"}', values: '0x30'}
    alert_rule_test:
      - alertname: MemcasAccessDenied
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad keeps refusing logins or requests."}
