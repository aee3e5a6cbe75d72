//! Follows each launch from the thread that issues it to cubecl's server thread, which encodes it.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};
use std::thread;
use std::time::Instant;

use burn::tensor::StreamId;
use burn_cubecl::CubeBackend;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::device::DeviceId;
use cubecl::device_handle::DeviceHandle;
use cubecl::logging::{LaunchObservation, LaunchObserver};
use cubecl::server::Server as _;
use cubecl::wgpu::{AutoCompiler, WgpuDevice, WgpuServer};
use tenzr::engine::{Parent, choose_parents};
use tenzr::gpu::ScopeKind;

use crate::lock;
use crate::queued::{Owner, Queued, Run, Submit};
use crate::scopes::{Request, Scopes};

/// cubecl keeps a device until the process ends, and so does this list.
static SERVERS: RwLock<Vec<&'static Server>> = RwLock::new(Vec::new());
static OBSERVATION: LazyLock<LaunchObservation> =
    LazyLock::new(|| LaunchObservation::new(Arc::new(Observer)));

/// One device's server thread, and what is known about the work that goes to it.
pub(crate) struct Server {
    pub scopes: Scopes,
    device: cubecl::Device,
    handle: DeviceHandle<WgpuServer<AutoCompiler>>,
    /// The names of the device's fusion thread and server thread.
    runners: [String; 2],
    /// Streams whose ids are equal modulo this number share a queue.
    queues: u64,
    /// Only the server thread takes this lock, and never while it calls cubecl.
    queued: Mutex<Queued<Request>>,
}

impl Server {
    pub fn watch(device: &WgpuDevice) -> &'static Self {
        let device = cubecl::Device::from(device.clone());
        let server_id = device.client().service_id().device;
        let name = |stage, id: DeviceId| format!("DS{stage}-{}-{}", id.type_id, id.index_id);
        let server: &'static Self = Box::leak(Box::new(Self {
            scopes: Scopes::default(),
            handle: DeviceHandle::new(server_id),
            runners: [name('U', device.to_id()), name('D', server_id)],
            queues: u64::from(CubeClRuntimeConfig::get().streaming.max_streams).max(1),
            queued: Mutex::new(Queued::new()),
            device,
        }));
        (server.handle).submit(move |_| choose_parents(move |kind| server.parent_of(kind)));
        (SERVERS.write().unwrap_or_else(PoisonError::into_inner)).push(server);
        LazyLock::force(&OBSERVATION);
        server
    }

    /// Runs on the launching thread. Its message reaches the server thread ahead of the launch.
    fn announce(&'static self, stream: StreamId, is_from_runner: bool) {
        let run = Run {
            request: self.scopes.request_on(stream),
            queue: stream.value % self.queues,
            thread: thread::current().id(),
            is_from_runner,
            announced: Instant::now(),
        };
        self.handle.submit(move |cubecl| {
            let submit = lock(&self.queued).to_submit_before(&run);
            let queues = match submit {
                Submit::Queues(queues) => queues,
                Submit::AllQueues => (cubecl.stream_ids().iter()).map(|id| id.value).collect(),
            };
            for queue in queues {
                self.submit_queue(cubecl, queue);
            }
            lock(&self.queued).announce(run, Request::is_over);
        });
    }

    /// Has fusion launch what it has deferred on this thread's stream. Unlike `Device::flush`, this
    /// does not hold the fusion thread up until the server thread has caught up.
    pub fn launch_deferred(&self) -> bool {
        let fusion = burn_fusion::get_client::<CubeBackend>(&self.device);
        fusion.try_sync(|| ()).is_ok()
    }

    /// Has the last kernels of a request encoded, and then lets go of its parent. It does not wait.
    pub fn finish(&'static self, stream: StreamId, parent: Arc<Parent>) {
        self.handle.submit(move |cubecl| {
            self.submit_queue(cubecl, stream.value % self.queues);
            drop(parent);
        });
        self.handle.flush_queue();
    }

    /// Runs on the server thread.
    fn submit_queue(&self, cubecl: &mut WgpuServer<AutoCompiler>, queue: u64) {
        lock(&self.queued).submitting = Some(queue);
        // A failure stays with its buffers, and the program meets it when it reads them.
        let _ = cubecl.flush(StreamId { value: queue });
        lock(&self.queued).submitting = None;
    }

    /// Runs on the server thread, for each pass, dispatch and copy.
    fn parent_of(&self, kind: ScopeKind) -> Option<Parent> {
        if kind == ScopeKind::Transfer {
            // A copy is not queued, so it is the work of the stream that is being served.
            let stream = StreamId::current();
            lock(&self.queued).note_read(stream.value % self.queues);
            return self.scopes.request_on(stream)?.parent();
        }
        let owner = lock(&self.queued).owner();
        match owner {
            Owner::Request(request) => request.parent(),
            Owner::Nobody => None,
            // No request's span is current on this thread, so this begins a trace.
            Owner::Unknown => Parent::current(),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

struct Observer;

impl LaunchObserver for Observer {
    /// cubecl does not name the device. Its own threads each serve one, and a launch from any other
    /// thread is announced to all.
    fn launched(&self, _kernel: &'static str) {
        let (stream, thread) = (StreamId::current(), thread::current());
        let is_runner = |name: &&str| name.starts_with("DSU-") || name.starts_with("DSD-");
        let runner = thread.name().filter(is_runner);
        let server = |index: usize| {
            let servers = SERVERS.read().unwrap_or_else(PoisonError::into_inner);
            servers.get(index).copied()
        };
        for server in (0..).map_while(server) {
            if runner.is_none_or(|name| server.runners.iter().any(|own| own == name)) {
                server.announce(stream, runner.is_some());
            }
        }
    }
}
