//! From a builder and the environment to a plan for a pipeline.

use std::time::Duration;

use tracing_core::LevelFilter;

use super::Builder;
use super::endpoint::EndpointReader;
use super::problems::Problems;
use crate::export::delivery::Policy;
use crate::export::otlp::{Encoding, Endpoint, Resource, Signal};
use crate::layer::InteropSettings;
use crate::record::keys;
use crate::settings::{Keep, Settings, Signals, SpanNames};
use crate::sys::clock::nanos;
use crate::sys::env::Var;
use crate::{Error, ErrorKind, Result, Sampler};

/// Less than this cannot hold even a few of a thread's batches.
const MIN_QUEUE_BYTES: usize = 256 << 10;
const RANGE: &str = "expected a ratio from 0 to 1";

pub(super) struct Plan {
    pub settings: Settings,
    pub resource: Resource,
    pub encoding: Encoding,
    pub policy: Policy,
    pub traces: Option<Endpoint>,
    pub metrics: Option<Endpoint>,
    pub console: bool,
    pub event_level: LevelFilter,
    /// These two are `None` where the layer is to choose.
    pub gpu_only: Option<bool>,
    pub span_ext: Option<bool>,
    pub trace_file: Option<Var>,
    pub problems: Problems,
}

/// The values of `OTEL_TRACES_EXPORTER`.
#[derive(Clone, Copy, PartialEq)]
enum Exporter {
    Otlp,
    Console,
    None,
}

struct Resolver<'a> {
    builder: &'a Builder,
    problems: Problems,
}

pub(super) fn plan(builder: &Builder) -> Plan {
    let mut resolver = Resolver {
        builder,
        problems: Problems::default(),
    };
    if let Some(name) = builder.vars.unknown() {
        let error = Error::setting("variable", name, "the layer reads no such variable");
        resolver.problems.errors.push((error, "it is ignored"));
    }
    let mut settings = resolver.settings();
    let enabled = !settings.disabled;
    let trace_file = builder.vars.get("TENZR_TRACE_FILE").filter(|_| enabled);
    let (otlp, console) = if enabled {
        resolver.exporters(trace_file.is_some())
    } else {
        (false, false)
    };
    let mut traces = otlp
        .then(|| resolver.endpoint(Signal::Traces, "spans will not be sent over OTLP"))
        .flatten();
    let batch_timeout = resolver.read(&["OTEL_BSP_EXPORT_TIMEOUT"], Var::millis);
    if let Some((traces, limit)) = traces
        .as_mut()
        .zip(batch_timeout.filter(|limit| !limit.is_zero()))
    {
        traces.timeout = Some(traces.timeout.map_or(limit, |own| own.min(limit)));
    }
    let others = ["prometheus", "console", "logging", "otlp/stdout"];
    let exporters = resolver.shared_list("OTEL_METRICS_EXPORTER", &["otlp", "none"], &others);
    let metrics = enabled && exporters.is_some_and(|listed| listed.contains(&"otlp"));
    let metrics = metrics
        .then(|| resolver.endpoint(Signal::Metrics, "metrics will not be sent"))
        .flatten();
    settings.metric_interval = settings.metric_interval.filter(|_| metrics.is_some());
    let gpu_only = resolver.gpu_only();
    Plan {
        event_level: resolver.event_level(),
        gpu_only,
        span_ext: resolver.span_ext(gpu_only),
        resource: resolver.resource(),
        encoding: Encoding {
            max_attributes: settings.max_attributes,
            max_value_len: settings.max_value_len,
            ..builder.encoding.clone()
        },
        policy: resolver.policy(),
        settings,
        traces,
        metrics,
        console,
        trace_file,
        problems: resolver.problems,
    }
}

fn in_range(ratio: &f64) -> bool {
    (0.0..=1.0).contains(ratio)
}

fn parse_ratio(var: &Var) -> Result<f64> {
    let ratio = var.value.parse().ok().filter(in_range);
    ratio.ok_or_else(|| var.bad(RANGE))
}

impl Resolver<'_> {
    /// The first of `keys` that is set, unless its value is bad.
    fn read<T>(&mut self, keys: &[&str], parse: impl FnOnce(&Var) -> Result<T>) -> Option<T> {
        let var = self.builder.vars.first(keys)?;
        self.problems.check(parse(&var), "it is ignored")
    }

    /// A list that another SDK in the process may read too. The specification's `others` are that
    /// one's business, and must not keep the program from starting.
    fn shared_list(
        &mut self,
        key: &str,
        ours: &[&'static str],
        others: &[&'static str],
    ) -> Option<Vec<&'static str>> {
        let all = Vec::from_iter(ours.iter().chain(others).map(|name| (*name, *name)));
        let listed = self.read(&[key], |var| var.choices(&all))?;
        let (listed, left): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|name| ours.contains(name));
        if !left.is_empty() {
            self.problems.lacks(key, &left.join(", "));
        }
        Some(listed)
    }

    /// An address that cannot be used turns the signal off. Falling back could send it to the
    /// wrong place.
    fn endpoint(&mut self, signal: Signal, consequence: &'static str) -> Option<Endpoint> {
        let reader = EndpointReader {
            vars: &self.builder.vars,
            signal,
            headers: &self.builder.headers,
            problems: &mut self.problems,
        };
        let endpoint = reader.read();
        self.problems.check(endpoint, consequence)
    }

    /// Whether OTLP and the console are on.
    fn exporters(&mut self, has_file: bool) -> (bool, bool) {
        let builder = self.builder;
        let names = [
            ("otlp", Exporter::Otlp),
            ("console", Exporter::Console),
            ("logging", Exporter::Console),
            ("none", Exporter::None),
        ];
        let listed = builder.vars.get("OTEL_TRACES_EXPORTER").map(|list| {
            let choices = list.items().map(|name| list.choice(name, &names));
            let known = choices
                .filter_map(|choice| self.problems.check(choice, "that exporter is left out"));
            Vec::from_iter(known)
        });
        let is_listed = |exporter| listed.as_ref().map(|listed| listed.contains(&exporter));
        let console = builder
            .console
            .or(is_listed(Exporter::Console))
            .unwrap_or(false);
        let endpoint = builder.vars.otlp_option(Signal::Traces, "ENDPOINT");
        let in_code = endpoint.as_ref().is_some_and(|var| var.source != var.key);
        let other_sink = console || has_file || !builder.transports.is_empty();
        let otlp = builder
            .otlp
            .or(in_code.then_some(true))
            .or(is_listed(Exporter::Otlp));
        (otlp.unwrap_or(endpoint.is_some() || !other_sink), console)
    }

    fn event_level(&mut self) -> LevelFilter {
        let levels = [
            ("off", LevelFilter::OFF),
            ("error", LevelFilter::ERROR),
            ("warn", LevelFilter::WARN),
            ("info", LevelFilter::INFO),
            ("debug", LevelFilter::DEBUG),
            ("trace", LevelFilter::TRACE),
        ];
        let level = self.read(&["TENZR_EVENT_LEVEL"], |var| {
            var.choice(&var.value, &levels)
        });
        level.unwrap_or(LevelFilter::INFO)
    }

    fn gpu_only(&mut self) -> Option<bool> {
        let choices = [("auto", None), ("all", Some(false)), ("gpu", Some(true))];
        let parse = |var: &Var| match var.choice(&var.value, &choices)? {
            Some(true) if !InteropSettings::HAS_OTEL => Err(var.bad(
                "it needs tenzr's feature otel-0_33 or otel-0_32, whichever matches the program's \
                 opentelemetry",
            )),
            gpu_only => Ok(gpu_only),
        };
        self.read(&["TENZR_SPANS"], parse).flatten()
    }

    fn span_ext(&mut self, gpu_only: Option<bool>) -> Option<bool> {
        let parse = |var: &Var| match var.flag()? {
            true if !InteropSettings::HAS_SPAN_EXT => Err(var.bad(
                "it needs tenzr's feature tracing-opentelemetry-0_34 or \
                 tracing-opentelemetry-0_33, whichever matches the program's",
            )),
            true if gpu_only == Some(true) => Err(var.bad(
                "with TENZR_SPANS=gpu, tenzr has no tracing spans for it to act on; choose one of \
                 the two",
            )),
            on => Ok(on),
        };
        self.read(&["TENZR_OTEL_SPAN_EXT"], parse)
    }

    fn settings(&mut self) -> Settings {
        let default = Settings::default();
        let propagators = self.shared_list(
            "OTEL_PROPAGATORS",
            &["tracecontext", "baggage", "none"],
            &["b3", "b3multi", "jaeger", "xray", "ottrace"],
        );
        let propagates = |what| {
            propagators
                .as_ref()
                .is_none_or(|listed| listed.contains(&what))
        };
        let queue = self.builder.max_queue_bytes.map(|bytes| match bytes {
            MIN_QUEUE_BYTES.. => Ok(bytes),
            _ => Err(Error::setting(
                "max_queue_bytes",
                &bytes.to_string(),
                "the least is 262144",
            )),
        });
        let interval = self.read(&["OTEL_METRIC_EXPORT_INTERVAL"], |var| {
            let interval = Some(var.millis()?).filter(|interval| interval.as_millis() > 0);
            interval.ok_or_else(|| var.bad("expected a millisecond or more"))
        });
        let [max_attributes, max_event_attributes, max_link_attributes] = [
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
            "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
            "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
        ]
        .map(|own| {
            self.read(&[own, "OTEL_ATTRIBUTE_COUNT_LIMIT"], Var::number)
                .unwrap_or(default.max_attributes)
        });
        let lengths = [
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
        ];
        Settings {
            has_exporter: true,
            shown_endpoint: None,
            trace_file: None,
            signals: match self.read(&["TENZR_FLUSH_ON_SIGNAL"], Var::flag) {
                None => Signals::Terminate,
                Some(true) => Signals::TerminateAndInterrupt,
                Some(false) => Signals::None,
            },
            disabled: cfg!(browser) || self.read(&["OTEL_SDK_DISABLED"], Var::flag) == Some(true),
            sampler: self.sampler().unwrap_or(default.sampler),
            keep: self.keep(),
            max_queue_bytes: queue
                .and_then(|bytes| self.problems.check(bytes, "it is ignored"))
                .unwrap_or(default.max_queue_bytes),
            schedule_delay: self
                .read(&["OTEL_BSP_SCHEDULE_DELAY"], Var::millis)
                .map_or(default.schedule_delay, |delay| {
                    delay.max(Duration::from_millis(1))
                }),
            metric_interval: interval.or(Some(Duration::from_secs(60))),
            max_attributes,
            max_event_attributes,
            max_link_attributes,
            max_value_len: self.read(&lengths, Var::number),
            max_events: self
                .read(&["OTEL_SPAN_EVENT_COUNT_LIMIT"], Var::number)
                .unwrap_or(default.max_events),
            max_links: self
                .read(&["OTEL_SPAN_LINK_COUNT_LIMIT"], Var::number)
                .unwrap_or(default.max_links),
            propagate_trace: propagates("tracecontext"),
            propagate_baggage: propagates("baggage"),
            trace_roots: self.names("TENZR_TRACE_ROOTS", &self.builder.trace_roots),
            span_per_entry: self.names("TENZR_SPAN_PER_ENTRY", &self.builder.span_per_entry),
        }
    }

    /// The names from code are added to the variable's, so that an integration can give its own.
    fn names(&self, key: &str, in_code: &[String]) -> SpanNames {
        let listed = self.builder.vars.get(key);
        let listed = listed.iter().flat_map(Var::items).map(str::to_owned);
        SpanNames(listed.chain(in_code.iter().cloned()).collect())
    }

    fn keep(&mut self) -> Option<Keep> {
        const THRESHOLD: &str = "TENZR_KEEP_SLOWER_THAN_MS";
        let ratio = self.read(&["TENZR_KEEP_RATIO"], parse_ratio);
        if ratio.is_some_and(|ratio| ratio > 0.0) && self.builder.vars.get(THRESHOLD).is_none() {
            self.problems.remarks.push(format!(
                "TENZR_KEEP_RATIO does nothing without {THRESHOLD}, so every sampled trace is exported"
            ));
        }
        Some(Keep {
            slower_than_ns: nanos(self.read(&[THRESHOLD], Var::millis)?),
            ratio: ratio.unwrap_or(0.0),
        })
    }

    fn sampler(&mut self) -> Option<Sampler> {
        if let Some(sampler) = self.builder.sampler.clone() {
            let ratio = sampler.ratio;
            let bad = || Error::setting("sampler", &ratio.to_string(), RANGE);
            let checked = in_range(&ratio).then_some(sampler).ok_or_else(bad);
            return self.problems.check(checked, "it is ignored");
        }
        let samplers = [
            ("always_on", (Some(1.0), false)),
            ("always_off", (Some(0.0), false)),
            ("traceidratio", (None, false)),
            ("parentbased_always_on", (Some(1.0), true)),
            ("parentbased_always_off", (Some(0.0), true)),
            ("parentbased_traceidratio", (None, true)),
        ];
        let (ratio, parent_based) = self.read(&["OTEL_TRACES_SAMPLER"], |var| {
            var.choice(&var.value, &samplers)
        })?;
        let ratio = ratio.or_else(|| self.read(&["OTEL_TRACES_SAMPLER_ARG"], parse_ratio));
        let sampler = Sampler::ratio(ratio.unwrap_or(1.0));
        Some(if parent_based {
            sampler.parent_based()
        } else {
            sampler
        })
    }

    fn policy(&mut self) -> Policy {
        let mut spans = |key| self.read(&[key], Var::positive).unwrap_or(usize::MAX);
        let max_queued_spans = spans("OTEL_BSP_MAX_QUEUE_SIZE");
        Policy {
            max_request_spans: spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").min(max_queued_spans),
            max_queued_spans,
            ..Policy::default()
        }
    }

    /// Later sources win: the defaults, the environment, then code.
    fn resource(&mut self) -> Resource {
        let mut resource = Resource::default();
        let program = std::env::current_exe().ok();
        let program = program
            .as_deref()
            .and_then(|path| path.file_stem()?.to_str());
        let unknown = program.map_or("unknown_service".into(), |name| {
            format!("unknown_service:{name}")
        });
        resource.set(keys::SERVICE_NAME, unknown);
        resource.set(keys::SDK_NAME, "tenzr");
        resource.set(keys::SDK_LANGUAGE, "rust");
        resource.set(keys::SDK_VERSION, env!("CARGO_PKG_VERSION"));
        resource.set(keys::PROCESS_ID, crate::sys::process::id());
        // Without a host, Jaeger takes a GPU span that outlasts its parent for clock skew.
        if let Some(name) = crate::sys::host::name() {
            resource.set(
                keys::INSTANCE_ID,
                instance_id(&name, crate::sys::process::id()),
            );
            resource.set(keys::HOST_NAME, name);
        }
        if let Some(address) = crate::sys::host::address() {
            resource.set(keys::IP, address.to_string());
        }
        let listed = self.read(&["OTEL_RESOURCE_ATTRIBUTES"], |list| {
            let text = |(key, value): (&str, Vec<u8>)| match String::from_utf8(value) {
                Ok(value) => Ok((key.to_owned(), value)),
                Err(_) => Err(Error::new(
                    ErrorKind::Config,
                    format!("{}: the value of {key} is not UTF-8", list.source),
                )),
            };
            list.pairs()
                .map(|pair| pair.and_then(text))
                .collect::<Result<Vec<_>>>()
        });
        for (key, value) in listed.unwrap_or_default() {
            // As from `service.name=$UNSET`.
            if key != keys::SERVICE_NAME || !value.is_empty() {
                resource.set(&key, value);
            }
        }
        if let Some(name) = self.builder.vars.get("OTEL_SERVICE_NAME") {
            resource.set(keys::SERVICE_NAME, name.value);
        }
        for (key, value) in &self.builder.resource.0 {
            resource.set(key, value.clone());
        }
        resource
    }
}

/// Prometheus tells a service's processes apart by this alone.
pub(super) fn instance_id(host: &str, process_id: u32) -> String {
    format!("{host}:{process_id}")
}
