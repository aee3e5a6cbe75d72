# An OpenTelemetry Collector that keeps the slow traces of several services whole.
#
#   otelcol-contrib --config tail-sampling.yaml
#
# Point every service at it, and leave TENZR_KEEP_SLOWER_THAN_MS unset in them: a service that drops
# its own part leaves a hole in a trace that was slow elsewhere. All spans of a trace must reach the
# same Collector.
receivers:
  otlp:
    protocols:
      grpc: { endpoint: "${env:COLLECTOR_HOST:-localhost}:4317" }
      http: { endpoint: "${env:COLLECTOR_HOST:-localhost}:4318" }

processors:
  tail_sampling:
    # It counts from a trace's first span, and the Collector cannot know that GPU work is still to
    # come. Make it longer than the threshold, the GPU's queue and the services' export delay together.
    decision_wait: ${env:DECISION_WAIT:-10s}
    # At least decision_wait times the traces a second.
    num_traces: 50000
    # With these, a GPU span that comes after the decision follows it, long after the trace has gone.
    decision_cache:
      sampled_cache_size: 100000
      non_sampled_cache_size: 1000000
    policies:
      # From the first start to the last end, so GPU work that outlasts its request counts.
      - name: slow
        type: latency
        latency:
          threshold_ms: ${env:SLOWER_THAN_MS:-500}
      - name: failed
        type: status_code
        status_code: { status_codes: [ERROR] }
      - name: gpu-outlier
        type: boolean_attribute
        boolean_attribute: { key: gpu.is_outlier, value: true }
      - name: some-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:KEEP_PERCENT:-1}

exporters:
  otlp:
    endpoint: ${env:BACKEND:-jaeger:4317}
    tls: { insecure: true }

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [tail_sampling]
      exporters: [otlp]
