//! Metrics over OTLP. They are cumulative, so the next export makes up for one that fails.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::{self as otlp, metric::Data, number_data_point};
use prost::Message;
use tokio::sync::Semaphore;

use super::encode::{SCOPE_NAME, SCOPE_VERSION};
use super::http::Poster;
use super::{Endpoint, Protocol, Resource};
use crate::export::delivery::Outcome;
use crate::pipeline::{Diagnostics, Settled, Sink, SinkContext};
use crate::record::wire::Fields;
use crate::record::{Batch, Metric, MetricKind, Point, Reading};

/// Exports that may be under way at once. More than that means that the collector hangs.
const MAX_IN_FLIGHT: u32 = 4;

pub(crate) struct MetricSink {
    client: Arc<Client>,
    resource: Vec<u8>,
    in_flight: Arc<Semaphore>,
    diagnostics: Diagnostics,
}

struct Client {
    poster: Poster,
    #[cfg(feature = "grpc")]
    channel: std::sync::OnceLock<Result<tonic::transport::Channel, String>>,
}

impl MetricSink {
    pub fn new(endpoint: Endpoint, resource: &Resource, context: &SinkContext) -> Self {
        Self {
            client: Arc::new(Client {
                poster: Poster::new(endpoint),
                #[cfg(feature = "grpc")]
                channel: std::sync::OnceLock::new(),
            }),
            resource: resource.encode(),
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
        let request = request(
            &self.resource,
            metrics,
            crate::sys::clock::wall_correction_ns(),
        );
        let (client, diagnostics) = (self.client.clone(), self.diagnostics.clone());
        tokio::spawn(async move {
            let outcome = client.send(request).await;
            if !outcome.text().is_empty() {
                diagnostics.warn("metrics", || {
                    format!("metrics not exported: {}", outcome.text())
                });
            }
            drop(permit);
        });
    }

    fn settled(&mut self) -> Option<Settled> {
        let in_flight = self.in_flight.clone();
        Some(Box::pin(async move {
            // Polled, since waiting in line for the permits would turn new exports away.
            while in_flight.available_permits() < MAX_IN_FLIGHT as usize {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }))
    }
}

impl Client {
    async fn send(&self, request: ExportMetricsServiceRequest) -> Outcome {
        match self.poster.endpoint.protocol {
            #[cfg(feature = "grpc")]
            Protocol::Grpc => {
                let outcome = self.call(request).await.unwrap_or_else(Outcome::Refused);
                outcome.map_text(|text| self.poster.endpoint.describe(text))
            }
            Protocol::HttpJson => match serde_json::to_vec(&request) {
                Ok(json) => self.poster.post(json.into()).await,
                Err(error) => Outcome::Refused(error.to_string()),
            },
            _ => self.poster.post(request.encode_to_vec().into()).await,
        }
    }

    #[cfg(feature = "grpc")]
    async fn call(&self, message: ExportMetricsServiceRequest) -> Result<Outcome, String> {
        use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client as service;
        let endpoint = &self.poster.endpoint;
        let channel = self.channel.get_or_init(|| super::grpc::channel(endpoint));
        let mut client = service::MetricsServiceClient::new(channel.clone()?);
        if endpoint.gzip {
            client = client.send_compressed(tonic::codec::CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(message);
        *request.metadata_mut() =
            tonic::metadata::MetadataMap::from_headers(endpoint.headers.clone());
        let response = client.export(request).await;
        let response = response.map_err(|it| format!("gRPC {:?} {}", it.code(), it.message()))?;
        let partial = response.into_inner().partial_success.unwrap_or_default();
        Ok(Outcome::Accepted {
            rejected: partial.rejected_data_points.max(0) as u64,
            warning: partial.error_message,
        })
    }
}

fn request(resource: &[u8], metrics: &[Metric], shift_ns: i64) -> ExportMetricsServiceRequest {
    // Two sources, such as two GPUs, may each give points for one metric.
    let mut merged: Vec<Metric> = Vec::new();
    for metric in metrics {
        match merged.iter_mut().find(|it| it.name == metric.name) {
            Some(same) => same.points.extend_from_slice(&metric.points),
            None => merged.push(metric.clone()),
        }
    }
    let scope_metrics = otlp::ScopeMetrics {
        scope: Some(InstrumentationScope {
            name: SCOPE_NAME.into(),
            version: SCOPE_VERSION.into(),
            ..Default::default()
        }),
        metrics: merged.iter().map(|it| convert(it, shift_ns)).collect(),
        ..Default::default()
    };
    ExportMetricsServiceRequest {
        resource_metrics: vec![otlp::ResourceMetrics {
            resource: Message::decode(resource).ok(),
            scope_metrics: vec![scope_metrics],
            ..Default::default()
        }],
    }
}

fn convert(metric: &Metric, shift_ns: i64) -> otlp::Metric {
    let time = |ns: u64| {
        if ns == 0 {
            0
        } else {
            ns.saturating_add_signed(shift_ns)
        }
    };
    let attributes = |point: &Point| {
        let encoded = Fields(point.attributes.view().bytes);
        encoded
            .filter_map(|it| KeyValue::decode(it.bytes).ok())
            .collect()
    };
    let (mut numbers, mut histograms) = (Vec::new(), Vec::new());
    for point in &metric.points {
        match &point.reading {
            Reading::Number(number) => numbers.push(otlp::NumberDataPoint {
                attributes: attributes(point),
                start_time_unix_nano: time(point.start_ns),
                time_unix_nano: time(point.time_ns),
                value: Some(number_data_point::Value::AsDouble(*number)),
                ..Default::default()
            }),
            Reading::Histogram(histogram) => histograms.push(otlp::HistogramDataPoint {
                attributes: attributes(point),
                start_time_unix_nano: time(point.start_ns),
                time_unix_nano: time(point.time_ns),
                count: histogram.counts.iter().sum(),
                sum: Some(histogram.sum),
                bucket_counts: histogram.counts.clone(),
                explicit_bounds: histogram.bounds.clone(),
                min: histogram.min,
                max: histogram.max,
                ..Default::default()
            }),
        }
    }
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    let data = match metric.kind {
        MetricKind::Gauge => Data::Gauge(otlp::Gauge {
            data_points: numbers,
        }),
        MetricKind::Counter | MetricKind::UpDownCounter => Data::Sum(otlp::Sum {
            data_points: numbers,
            aggregation_temporality,
            is_monotonic: metric.kind == MetricKind::Counter,
        }),
        MetricKind::Histogram => Data::Histogram(otlp::Histogram {
            data_points: histograms,
            aggregation_temporality,
        }),
    };
    otlp::Metric {
        name: metric.name.into(),
        description: metric.description.into(),
        unit: metric.unit.into(),
        data: Some(data),
        ..Default::default()
    }
}
