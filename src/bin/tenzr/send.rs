//! `tenzr send`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tenzr::__internal::traces_at;
use tenzr::format::{SendOptions, SendReport};
use tenzr::{ErrorKind, Guard, TenzrLayer};

use crate::input::{ReadOptions, Stdout, progress, say, say_warnings, title_of};
use crate::{FAILURE, Result};

/// By default, Tempo may not find a trace that is older than this when it is sent.
const OLD: Duration = Duration::from_secs(120);
/// By default, Tempo drops a trace's spans past 5 MB, which is a few more than this.
const MANY_SPANS: u64 = 9_000;

#[derive(clap::Args)]
#[command(
    after_help = "The standard OTEL_* variables set the protocol, headers, TLS and the rest."
)]
pub struct Args {
    /// The trace, or - for standard input. Each rank in a folder becomes a trace of its own
    file: PathBuf,
    /// Where to send it [default: OTEL_EXPORTER_OTLP_ENDPOINT, or else http://localhost:4318]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Put it under the span that this W3C header names
    #[arg(long, value_name = "HEADER")]
    traceparent: Option<String>,
    /// Send only this many spans, the longest, and sum up the rest on their ancestors
    #[arg(long, value_name = "N")]
    max_spans: Option<NonZeroUsize>,
    /// The service to file it under [default: OTEL_SERVICE_NAME, or else unknown_service:tenzr]
    #[arg(long, value_name = "NAME")]
    service_name: Option<String>,
    /// Move it in time so that it ends now
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    reading: ReadOptions,
}

impl Args {
    pub fn run(&self) -> Result {
        let max_spans = self.max_spans.map_or(usize::MAX, NonZeroUsize::get);
        let mut pipeline = None;
        let mut lines = Vec::new();
        let mut errors = Vec::new();
        for file in traces_at(&self.file)? {
            let mut options = SendOptions::new(title_of(&file))
                .max_spans(max_spans)
                .ends_now(self.now);
            if let Some(header) = &self.traceparent {
                options = options.traceparent(header)?;
            }
            // A folder may hold other things than traces.
            let trace = match self.reading.read(&file, true) {
                Ok(trace) => trace,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            say_warnings(&file, &trace);
            let guard = match &pipeline {
                Some(guard) => guard,
                None => pipeline.insert(self.start_pipeline()?),
            };
            let bar = progress(None, "sending {wide_bar} {human_pos}/{human_len} spans");
            let sent = trace.send(&guard.handle(), &options, |sent, total| {
                bar.set_length(total);
                bar.set_position(sent);
            });
            match sent {
                // The pipeline's own last line, at exit, gives the count and the cause.
                Err(error) if error.kind() == ErrorKind::Lost => {
                    return Ok(ExitCode::from(FAILURE));
                }
                sent => lines.push(describe(&sent?)),
            }
        }
        let Some(guard) = pipeline else {
            return Err(errors.swap_remove(0));
        };
        guard.shutdown()?;
        for error in errors {
            say(&format!("warning: left out: {error}"));
        }
        Stdout::print(&lines.join("\n"))?;
        Ok(ExitCode::SUCCESS)
    }

    fn start_pipeline(&self) -> Result<Guard> {
        // The shell that recorded the trace may still name it in TENZR_TRACE_FILE.
        let builder = TenzrLayer::builder().variable("TENZR_TRACE_FILE", "");
        // Sending waits for the backend, so a service's limit on its backlog could only lose spans.
        let mut builder = builder.variable("OTEL_BSP_MAX_QUEUE_SIZE", "").otlp(true);
        if let Some(endpoint) = &self.endpoint {
            builder = builder.otlp_endpoint(endpoint);
        }
        if let Some(name) = &self.service_name {
            builder = builder.service_name(name);
        }
        Ok(builder.build()?.1)
    }
}

fn describe(sent: &SendReport) -> String {
    let mut line = format!("Sent trace {}. Spans: {}", sent.trace_id, sent.spans);
    if sent.omitted > 0 {
        line += &format!(", and {} more summed up on their ancestors", sent.omitted);
    }
    line += ".";
    if sent.moved {
        line += " Its times were moved so that it ends now.";
    } else if sent.age > OLD {
        let age = humantime::format_duration(Duration::from_secs(sent.age.as_secs() / 60 * 60));
        line += &format!(" It ended {age} ago, so a backend may not find it: if so, add --now.");
    }
    if sent.spans > MANY_SPANS {
        line += &format!(
            " A backend may cut so large a trace short: if so, add --max-spans {MANY_SPANS}."
        );
    }
    line
}
