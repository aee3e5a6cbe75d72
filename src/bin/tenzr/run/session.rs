//! One run: the pipeline, the layer, the proxy, the program, and then its [ending](super::ending).

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use tenzr::__internal::run::{Receiver, Setup};
use tenzr::__internal::trace_file;
use tenzr::{Builder, ErrorKind, TenzrLayer};
use tracing_subscriber::layer::SubscriberExt;

use super::child::{Signals, end_like, raise_own_file_limit};
use super::folder::Folder;
use super::proxy::{Proxy, Route};
use super::scratch::Scratch;
use super::{Args, ending};
use crate::Result;
use crate::input::{check_writable, is_page, is_standard, say, title_of};

const DESTINATIONS: [&str; 4] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
    "TENZR_TRACE_FILE",
];
/// Makes llama.cpp name its pipelines, and changes nothing else.
const LLAMA_NAMES: &str = "GGML_VK_DEBUG_MARKERS";
/// How long the answers that are under way may take once the program has ended.
const LAST_ANSWERS_TIME: Duration = Duration::from_secs(30);

pub fn run(args: &Args) -> Result {
    let [program, arguments @ ..] = args.command.as_slice() else {
        return Err("no program was given".into());
    };
    if args.output.as_deref().is_some_and(is_standard) {
        return Err("--output needs the name of a file".into());
    }
    let name = title_of(Path::new(program));
    let page = args.output.as_deref().filter(|output| is_page(output));
    page.map(check_writable).transpose()?;
    let listeners = args.proxy.as_ref().map(Route::bind).transpose()?;
    let signals = Signals::hold();
    let (folder, for_layer) = Folder::create()?;
    let has_report =
        args.output.is_none() && !DESTINATIONS.into_iter().any(|it| variable(it).is_some());
    // A page is made from a trace file, which takes no memory while the program runs.
    let page_folder = page.map(|_| Scratch::create_temporary()).transpose()?;
    let for_page = (page_folder.as_ref()).map(|folder| folder.inside().join("trace.json.gz"));
    let mut builder = builder(&name, for_page.as_deref().or(args.output.as_deref()));
    if has_report {
        builder = builder.otlp(false);
    }
    let (layer, guard) = builder.build()?;
    let setup = Setup {
        folder: folder.path(),
        for_layer,
        for_control: folder.open_control_socket(&name)?,
        granularity: &args.granularity,
        has_proxy: listeners.is_some(),
        has_report,
    };
    let subscriber = tracing_subscriber::registry().with(layer);
    let receiver = tracing::subscriber::with_default(subscriber, || Receiver::start(setup))?;

    let mut command = Command::new(program);
    command.args(arguments);
    let is_timing = receiver.is_timing();
    let mut is_cupti_taken = false;
    if is_timing {
        offer_layer(&folder, &args.granularity, &mut command);
        if args.cuda
            && let Err(why) = folder.offer_to_cuda(&mut command)
        {
            say(&why);
            is_cupti_taken = true;
        }
    }
    let mut proxy = None;
    if let Some(listeners) = listeners {
        raise_own_file_limit(&mut command);
        if let Some(address) = listeners.chosen_address {
            say(&format!("the proxy listens on {address}"));
        }
        proxy = Some(Proxy::start(listeners, receiver.requests())?);
    }
    let ended = signals.run(&mut command);
    if let Some(proxy) = proxy {
        finish_answers(proxy, &signals);
    }
    let outcome = receiver.finish();
    let handle = guard.handle();
    let delivered = guard.shutdown();
    drop(signals);

    let status = match ended {
        Ok(status) => status,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(ExitCode::from(if is_missing { 127 } else { 126 }));
        }
    };
    // Losses have their line at exit, which a death by a signal does not reach.
    if let Err(error) = &delivered
        && (error.kind() != ErrorKind::Lost || status.code().is_none())
    {
        say(&error.to_string());
    }
    let mut written = page.or(trace_file(&handle));
    if let Some((trace, page)) = for_page.as_deref().zip(page) {
        let has_page = ending::write_page(trace, page, &name);
        if !has_page
            .inspect_err(|error| say(&error.to_string()))
            .unwrap_or(false)
        {
            written = None;
        }
    }
    let has_kernels = outcome
        .devices
        .iter()
        .any(|device| device.total_kernels != 0);
    if outcome.devices.is_empty() {
        if is_timing && !outcome.has_refusal && !is_cupti_taken {
            ending::say_no_device(&name, args.cuda);
        }
    } else if has_report {
        ending::print_report(outcome.recording).unwrap_or_else(|error| say(&error.to_string()));
    } else if delivered.is_ok()
        && (has_kernels || outcome.requests != 0 || handle.stats().made() != 0)
    {
        ending::say_result(&outcome, args.proxy.is_some(), &handle, written);
    }
    drop((folder, page_folder));
    Ok(end_like(status))
}

fn offer_layer(folder: &Folder, granularity: &str, command: &mut Command) {
    folder.offer_to(command);
    if granularity == "dispatch" {
        say(
            "--granularity dispatch serialises GPU work: it adds a barrier before each dispatch, so none overlaps another",
        );
    }
    if env::var_os(LLAMA_NAMES).is_none() {
        command.env(LLAMA_NAMES, "1");
    }
}

/// A further signal ends the wait.
fn finish_answers(proxy: Proxy, signals: &Signals) {
    signals.forget_pending();
    let began = Instant::now();
    if !proxy.finish(|| !signals.is_asked_to_end() && began.elapsed() < LAST_ANSWERS_TIME) {
        say("the proxy has cut off some answers that were still under way");
    }
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().into_owned();
    (!value.trim().is_empty()).then_some(value)
}

fn builder(program: &str, file: Option<&Path>) -> Builder {
    let mut builder = TenzrLayer::builder();
    let names_service = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap_or_default();
        key.trim_matches([' ', '"', '\'']) == "service.name" && !value.trim().is_empty()
    };
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !attributes.split(',').any(names_service) {
        builder = builder.service_name(program);
    }
    match file {
        Some(path) => builder.trace_file(path),
        None => builder,
    }
}
