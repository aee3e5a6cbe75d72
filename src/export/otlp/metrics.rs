//! Metrics over OTLP. They are cumulative, so the next export makes up for one that fails.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::client::Client;
use super::{Endpoint, SharedResource};
use crate::pipeline::{self, Sink, SinkContext};
use crate::record::wire::{self, BYTES, FIXED64, Fields, VARINT, tag};
use crate::record::{Batch, Metric, MetricKind, Point, Reading};
use crate::sys::diagnostics::Diagnostics;

/// Exports that may be under way at once. More than that means that the collector hangs.
const MAX_IN_FLIGHT: u32 = 4;

/// The tags of `opentelemetry.proto.metrics.v1`.
mod tags {
    use super::*;
    // `ScopeMetrics`
    pub const METRIC: u8 = tag(2, BYTES);
    // `Metric`
    pub const NAME: u8 = tag(1, BYTES);
    pub const DESCRIPTION: u8 = tag(2, BYTES);
    pub const UNIT: u8 = tag(3, BYTES);
    pub const GAUGE: u8 = tag(5, BYTES);
    pub const SUM: u8 = tag(7, BYTES);
    pub const HISTOGRAM: u8 = tag(9, BYTES);
    // `Gauge`, `Sum` and `Histogram`
    pub const POINT: u8 = tag(1, BYTES);
    pub const TEMPORALITY: u8 = tag(2, VARINT);
    pub const IS_MONOTONIC: u8 = tag(3, VARINT);
    // Either kind of point
    pub const START: u8 = tag(2, FIXED64);
    pub const TIME: u8 = tag(3, FIXED64);
    // `NumberDataPoint`
    pub const AS_DOUBLE: u8 = tag(4, FIXED64);
    pub const NUMBER_ATTRIBUTE: u8 = tag(7, BYTES);
    // `HistogramDataPoint`
    pub const COUNT: u8 = tag(4, FIXED64);
    pub const TOTAL: u8 = tag(5, FIXED64);
    pub const BUCKET_COUNTS: u8 = tag(6, BYTES);
    pub const BOUNDS: u8 = tag(7, BYTES);
    pub const EXEMPLAR: u8 = tag(8, BYTES);
    pub const HISTOGRAM_ATTRIBUTE: u8 = tag(9, BYTES);
    pub const MIN: u8 = tag(11, FIXED64);
    pub const MAX: u8 = tag(12, FIXED64);
    // `Exemplar`
    pub const EXEMPLAR_TIME: u8 = tag(2, FIXED64);
    pub const EXEMPLAR_VALUE: u8 = tag(3, FIXED64);
    pub const SPAN_ID: u8 = tag(4, BYTES);
    pub const TRACE_ID: u8 = tag(5, BYTES);
}

/// A value of `AggregationTemporality`.
const CUMULATIVE: u8 = 2;

pub(crate) struct MetricSink {
    client: Arc<Client>,
    in_flight: Arc<Semaphore>,
    diagnostics: Diagnostics,
}

impl MetricSink {
    pub fn new(endpoint: Endpoint, resource: &SharedResource, context: &SinkContext) -> Self {
        Self {
            client: Arc::new(Client::new(endpoint, resource)),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
            diagnostics: context.diagnostics.clone(),
        }
    }
}

impl Sink for MetricSink {
    fn write(&mut self, _: &Batch) {}

    fn metrics(&mut self, metrics: &[Metric]) {
        let Ok(permit) = self.in_flight.clone().try_acquire_owned() else {
            return;
        };
        let encoded = encode(metrics, crate::sys::clock::wall_correction_ns());
        let (client, diagnostics) = (self.client.clone(), self.diagnostics.clone());
        tokio::spawn(async move {
            let outcome = client.export(encoded.into()).await;
            if !outcome.text().is_empty() {
                diagnostics.warn("metrics", || {
                    format!("metrics not exported: {}", outcome.text())
                });
            }
            drop(permit);
        });
    }

    fn outcome(&mut self) -> Option<pipeline::Outcome> {
        let in_flight = self.in_flight.clone();
        Some(Box::pin(async move {
            // Polled, since waiting in line for the permits would turn new exports away.
            while in_flight.available_permits() < MAX_IN_FLIGHT as usize {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
            Ok(())
        }))
    }
}

/// A run of metrics, as a `ScopeMetrics` holds them, with `shift_ns` added to their times.
fn encode(metrics: &[Metric], shift_ns: i64) -> Vec<u8> {
    // Two sources, such as two GPUs, may each give points for one metric.
    let mut merged: Vec<Metric> = Vec::new();
    for metric in metrics {
        match merged.iter_mut().find(|known| known.name == metric.name) {
            Some(same) => same.points.extend_from_slice(&metric.points),
            None => merged.push(metric.clone()),
        }
    }
    let mut out = Vec::new();
    for metric in &merged {
        wire::put_message(&mut out, tags::METRIC, |out| {
            write_metric(out, metric, shift_ns);
        });
    }
    out
}

fn write_metric(out: &mut Vec<u8>, metric: &Metric, shift_ns: i64) {
    wire::put_bytes(out, tags::NAME, metric.name.as_bytes());
    wire::put_bytes(out, tags::DESCRIPTION, metric.description.as_bytes());
    wire::put_bytes(out, tags::UNIT, metric.unit.as_bytes());
    let sum = |is_monotonic| {
        [
            tags::TEMPORALITY,
            CUMULATIVE,
            tags::IS_MONOTONIC,
            is_monotonic,
        ]
    };
    let (data, properties): (u8, &[u8]) = match metric.kind {
        MetricKind::Gauge => (tags::GAUGE, &[]),
        MetricKind::Counter => (tags::SUM, &sum(1)),
        MetricKind::UpDownCounter => (tags::SUM, &sum(0)),
        MetricKind::Histogram => (tags::HISTOGRAM, &[tags::TEMPORALITY, CUMULATIVE]),
    };
    let fits = |point: &&Point| {
        matches!(point.reading, Reading::Histogram(_)) == (metric.kind == MetricKind::Histogram)
    };
    wire::put_message(out, data, |out| {
        for point in metric.points.iter().filter(fits) {
            wire::put_message(out, tags::POINT, |out| write_point(out, point, shift_ns));
        }
        out.extend_from_slice(properties);
    });
}

fn write_point(out: &mut Vec<u8>, point: &Point, shift_ns: i64) {
    for (tag, ns) in [(tags::START, point.start_ns), (tags::TIME, point.time_ns)] {
        if ns != 0 {
            wire::put_fixed64(out, tag, ns.saturating_add_signed(shift_ns));
        }
    }
    let attribute_tag = match &point.reading {
        Reading::Number(number) => {
            wire::put_fixed64(out, tags::AS_DOUBLE, number.to_bits());
            tags::NUMBER_ATTRIBUTE
        }
        Reading::Histogram(histogram) => {
            wire::put_fixed64(out, tags::COUNT, histogram.counts.iter().sum());
            wire::put_fixed64(out, tags::TOTAL, histogram.sum.to_bits());
            wire::put_message(out, tags::BUCKET_COUNTS, |out| {
                out.extend(histogram.counts.iter().copied().flat_map(u64::to_le_bytes));
            });
            wire::put_message(out, tags::BOUNDS, |out| {
                out.extend(histogram.bounds.iter().copied().flat_map(f64::to_le_bytes));
            });
            for exemplar in &histogram.exemplars {
                wire::put_message(out, tags::EXEMPLAR, |out| {
                    let time_ns = exemplar.time_ns.saturating_add_signed(shift_ns);
                    wire::put_fixed64(out, tags::EXEMPLAR_TIME, time_ns);
                    wire::put_fixed64(out, tags::EXEMPLAR_VALUE, exemplar.value.to_bits());
                    wire::put_bytes(out, tags::SPAN_ID, &exemplar.span_id.to_bytes());
                    wire::put_bytes(out, tags::TRACE_ID, &exemplar.trace_id.to_bytes());
                });
            }
            for (tag, extreme) in [(tags::MIN, histogram.min), (tags::MAX, histogram.max)] {
                if let Some(extreme) = extreme {
                    wire::put_fixed64(out, tag, extreme.to_bits());
                }
            }
            tags::HISTOGRAM_ATTRIBUTE
        }
    };
    for attribute in Fields(point.attributes.view().bytes) {
        wire::put_bytes(out, attribute_tag, attribute.bytes);
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
    use opentelemetry_proto::tonic::metrics::v1::metric::Data;
    use prost::Message;
    use serde_json::json;

    use super::super::{Signal, encode::request_start, json::from_protobuf};
    use super::*;
    use crate::record::{Attributes, Exemplar, Histogram, SpanId, TraceId};

    #[test]
    fn each_kind_of_metric_reads_back_from_protobuf_and_from_json() {
        let mut attributes = Attributes::default();
        attributes.set("device", 1);
        let metric = |name, kind, reading| Metric {
            name,
            unit: "s",
            description: "Time",
            kind,
            points: vec![Point {
                attributes: attributes.clone(),
                start_ns: 10,
                time_ns: 20,
                reading,
            }],
        };
        let histogram = Reading::Histogram(Histogram {
            bounds: vec![0.5],
            counts: vec![2, 3],
            sum: 7.5,
            min: Some(0.25),
            max: Some(4.0),
            exemplars: vec![Exemplar {
                value: 4.0,
                time_ns: 12,
                trace_id: TraceId(7),
                span_id: SpanId(9),
            }],
        });
        let metrics = [
            metric("kernel", MetricKind::Histogram, histogram),
            metric("energy", MetricKind::Counter, Reading::Number(1.5)),
            metric("heat", MetricKind::Gauge, Reading::Number(2.0)),
            metric("heat", MetricKind::Gauge, Reading::Number(3.0)),
        ];
        let encoded = encode(&metrics, 5);
        let request = [request_start(&[], encoded.len()), encoded].concat();

        let decoded = ExportMetricsServiceRequest::decode(&*request).unwrap();
        let data = decoded.resource_metrics[0].scope_metrics[0].metrics.iter();
        let [
            Data::Histogram(kernel),
            Data::Sum(energy),
            Data::Gauge(heat),
        ] = &Vec::from_iter(data.filter_map(|metric| metric.data.clone()))[..]
        else {
            panic!("{decoded:?}");
        };
        let point = &kernel.data_points[0];
        assert_eq!(
            (point.count, point.sum, point.min, point.max),
            (5, Some(7.5), Some(0.25), Some(4.0))
        );
        assert_eq!(
            (&*point.bucket_counts, &*point.explicit_bounds),
            (&[2, 3][..], &[0.5][..])
        );
        assert_eq!((point.start_time_unix_nano, point.time_unix_nano), (15, 25));
        let exemplar = &point.exemplars[0];
        assert_eq!(exemplar.time_unix_nano, 17);
        assert_eq!((exemplar.trace_id[15], exemplar.span_id[7]), (7, 9));
        assert!(energy.is_monotonic && energy.aggregation_temporality == 2);
        assert_eq!(
            (heat.data_points.len(), &*point.attributes[0].key),
            (2, "device")
        );

        let text = from_protobuf(Signal::Metrics, &request);
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
        let json_point = "/resourceMetrics/0/scopeMetrics/0/metrics/0/histogram/dataPoints/0";
        assert_eq!(
            json.pointer(json_point).unwrap()["bucketCounts"],
            json!(["2", "3"])
        );
        assert_eq!(decoded, serde_json::from_slice(&text).unwrap());
    }
}
