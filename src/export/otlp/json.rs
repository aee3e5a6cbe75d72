//! A request of spans, from protobuf to OTLP's JSON.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;

/// How serde_json writes a float that is not finite. Inside a string, the quotes would be escaped.
const NOT_FINITE: &str = r#""doubleValue":null"#;

pub(super) fn from_protobuf(request: &[u8]) -> Result<Vec<u8>, String> {
    let request = ExportTraceServiceRequest::decode(request).map_err(|error| error.to_string())?;
    let json = serde_json::to_string(&request).map_err(|error| error.to_string())?;
    if !json.contains(NOT_FINITE) {
        return Ok(json.into_bytes());
    }
    let mut pieces = json.split(NOT_FINITE);
    let mut mended = pieces.next().unwrap_or("").to_owned();
    let mut floats = floats(&request).filter(|it| !it.is_finite());
    for piece in pieces {
        // Protobuf's JSON mapping spells them so.
        let word = match floats.next() {
            Some(f64::INFINITY) => "Infinity",
            Some(f64::NEG_INFINITY) => "-Infinity",
            _ => "NaN",
        };
        mended.extend([r#""doubleValue":""#, word, "\"", piece]);
    }
    Ok(mended.into_bytes())
}

/// The float attributes, in the order in which they are written.
fn floats(request: &ExportTraceServiceRequest) -> impl Iterator<Item = f64> {
    let attributes = request.resource_spans.iter().flat_map(|group| {
        let spans = group.scope_spans.iter().flat_map(|it| &it.spans);
        let of_spans = spans.flat_map(|span| {
            let of_events = span.events.iter().flat_map(|it| &it.attributes);
            let of_links = span.links.iter().flat_map(|it| &it.attributes);
            span.attributes.iter().chain(of_events).chain(of_links)
        });
        let of_resource = group.resource.iter().flat_map(|it| &it.attributes);
        of_resource.chain(of_spans)
    });
    attributes.filter_map(|it| match it.value.as_ref()?.value {
        Some(Value::DoubleValue(float)) => Some(float),
        _ => None,
    })
}
