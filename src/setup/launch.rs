//! Wires a pipeline and its layer from a plan: at the start, and again in each forked child.

use std::path::PathBuf;
use std::sync::Arc;

use super::builder::MakeTransport;
use super::resolve::{Plan, instance_id};
use crate::export::console::ConsoleSink;
use crate::export::delivery::{Exporter, Policy};
use crate::export::otlp::{self, MetricSink, SharedResource};
use crate::format::FileSink;
use crate::layer::{ContextActivation, InteropSettings, LayerOptions, Restart, Started};
use crate::pipeline::{Handle, Sink};
use crate::record::keys;
use crate::sys::diagnostics::{Diagnostics, Reporter};
use crate::{Result, Value};

/// All that a pipeline is made from, except what cannot be had twice.
///
/// A child does not read the environment again, because a daemon may have cleared it, changed its
/// folder, or lost the right to read its certificates.
pub(super) struct Recipe {
    pub plan: Plan,
    pub reporter: Option<Reporter>,
    pub activation: Option<ContextActivation>,
    pub is_guarded: bool,
    /// Whether the first process had a `SpanExporter`.
    pub has_programs_exporter: bool,
    /// The absolute path of the trace file, if that could be made.
    pub trace_file: Option<PathBuf>,
    /// The process that made the plan.
    pub process_id: u32,
}

impl Recipe {
    pub fn launch(
        self: Arc<Self>,
        diagnostics: Diagnostics,
        programs_exporters: Vec<MakeTransport>,
        trace_file: Option<FileSink>,
        resource: otlp::Resource,
    ) -> Result<Started> {
        let plan = &self.plan;
        let shared_resource = SharedResource::new(resource.clone().into());
        let mut transports = Vec::new();
        if let Some(endpoint) = plan.traces.clone() {
            transports.push((otlp::transport(endpoint, &shared_resource), plan.policy));
        }
        // The specification says that an exporter is never called concurrently.
        let in_turn = Policy {
            max_in_flight: 1,
            ..plan.policy
        };
        for make in programs_exporters {
            transports.push((make(&resource), in_turn));
        }
        let exports = !transports.is_empty();
        let mut settings = plan.settings.clone();
        settings.shown_endpoint = plan.traces.as_ref().map(otlp::Endpoint::shown);
        settings.trace_file = trace_file.as_ref().and_then(FileSink::path);
        let handle = Handle::start(settings, diagnostics, |context| {
            let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
            for (transport, policy) in transports {
                let encoding = plan.encoding.clone();
                sinks.push(Box::new(Exporter::new(
                    transport, encoding, policy, context,
                )));
            }
            if plan.console {
                sinks.push(Box::new(ConsoleSink::new(context.open_account())));
            }
            if let Some(endpoint) = plan.metrics.clone() {
                sinks.push(Box::new(MetricSink::new(
                    endpoint,
                    &shared_resource,
                    context,
                )));
            }
            sinks
        })?;
        handle.adopt_resource(shared_resource);
        if let Some(sink) = trace_file {
            handle.attach(Box::new(sink));
        }
        handle.end_with_process();
        let options = LayerOptions {
            location: plan.encoding.location,
            guarded: self.is_guarded,
            event_level: plan.event_level,
            interop: InteropSettings {
                gpu_only: plan.gpu_only,
                span_ext: plan.span_ext,
                activation: self.activation,
                exports,
                writes_only_files: !exports && !plan.console && !plan.settings.disabled,
            },
        };
        Ok(options.start(handle, self))
    }
}

impl Restart for Recipe {
    fn restart(self: Arc<Self>) -> Option<Started> {
        let diagnostics = Diagnostics::new(self.reporter.clone());
        if self.has_programs_exporter {
            diagnostics.say(
                "a SpanExporter's threads and locks do not survive a fork, so it gets none of this \
                 process's spans; build the layer after the fork, or export over OTLP",
            );
        }
        let trace_file = self.trace_file.as_ref().and_then(|path| {
            let path = FileSink::path_for_child(path);
            let created = FileSink::create(&path.to_string_lossy(), diagnostics.clone());
            created
                .inspect_err(|error| diagnostics.say(&error.to_string()))
                .ok()
        });
        let mut resource = self.plan.resource.clone();
        describe_forked_process(&mut resource, self.process_id);
        let started = self.launch(diagnostics.clone(), Vec::new(), trace_file, resource);
        started
            .inspect_err(|error| diagnostics.say(&error.to_string()))
            .ok()
    }
}

/// An instance id that the program or the environment has given stays as it is.
fn describe_forked_process(resource: &mut otlp::Resource, planned_in: u32) {
    let process_id = std::process::id();
    resource.set(keys::PROCESS_ID, process_id);
    let Some(host) = crate::sys::host::name() else {
        return;
    };
    let default = Value::from(instance_id(&host, planned_in));
    let mut attributes = resource.0.iter();
    if attributes.any(|(key, value)| key == keys::INSTANCE_ID && *value == default) {
        resource.set(keys::INSTANCE_ID, instance_id(&host, process_id));
    }
}
