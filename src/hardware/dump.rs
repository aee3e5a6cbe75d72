//! A sampler's history as one document, which is then written as JSON or as YAML.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::device::History;
use super::{Device, Event, Property};
use crate::{Error, ErrorKind, Result};

pub(super) fn document(interval: Duration, devices: &[Device], events: &History<Event>) -> Value {
    let event = |event: &Event| {
        json!({
            "name": event.name(),
            "time_unix_ns": unix_ns(event.time()),
            "elapsed_s": event.elapsed().as_secs_f64(),
        })
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "interval_ms": number(interval.as_nanos() as f64 / 1e6),
        "events": events.kept.iter().map(event).collect::<Value>(),
        "dropped_events": events.dropped,
        "devices": devices.iter().map(device).collect::<Value>(),
    })
}

pub(super) fn yaml(document: &Value) -> Result<String> {
    serde_saphyr::to_string(&SeriesInline(document))
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot write YAML: {error}")))
}

/// Keeps each series of numbers on one line, where it would take thousands.
struct SeriesInline<'a>(&'a Value);

impl Serialize for SeriesInline<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(entries) => {
                out.collect_map(entries.iter().map(|(key, value)| (key, Self(value))))
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                out.collect_seq(items.iter().map(Self))
            }
            Value::Array(series) => serde_saphyr::FlowSeq(series).serialize(out),
            scalar => scalar.serialize(out),
        }
    }
}

fn device(device: &Device) -> Value {
    // One column for each reading, as long as the time line: null where a sample lacks it.
    let mut columns = BTreeMap::new();
    for (row, sample) in device.samples().enumerate() {
        for reading in sample.readings() {
            let empty = || (reading, vec![Value::Null; device.samples().len()]);
            let (_, values) = columns.entry(reading.name()).or_insert_with(empty);
            values[row] = number(reading.value());
        }
    }
    let readings = columns.into_iter().map(|(name, (reading, values))| {
        let category = reading.category().name();
        (
            name.to_owned(),
            json!({"category": category, "unit": reading.unit(), "values": values}),
        )
    });
    let properties = device.properties().map(|(name, value)| {
        let value = match value {
            Property::Text(text) => json!(text),
            Property::Number(value) => number(*value),
            Property::Numbers(values) => values.iter().copied().map(number).collect(),
        };
        (name.to_owned(), value)
    });
    json!({
        "id": device.id(),
        "kind": device.kind().name(),
        "vendor": device.vendor(),
        "name": device.name(),
        "properties": properties.collect::<Map<_, _>>(),
        "dropped_samples": device.dropped_samples(),
        "time_unix_ns": device.samples().map(|s| unix_ns(s.time())).collect::<Value>(),
        "elapsed_s": device.samples().map(|s| s.elapsed().as_secs_f64()).collect::<Value>(),
        "readings": readings.collect::<Map<_, _>>(),
    })
}

/// Bytes and counts are written as integers.
fn number(value: f64) -> Value {
    let whole = value as i64;
    if whole as f64 == value {
        whole.into()
    } else {
        value.into()
    }
}

fn unix_ns(time: SystemTime) -> Option<u64> {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .ok()?
        .as_nanos()
        .try_into()
        .ok()
}
