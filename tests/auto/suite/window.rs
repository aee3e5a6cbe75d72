//! Presenting to an X11 window.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr::{NonNull, null};

use tracing::info_span;

use super::rig::{Engine, all, descriptor};
use super::traced_instance;
use super::wgpu::{self, Backend, CurrentSurfaceTexture, Features, rwh};
use crate::support::{Observer, rerun};

const SIDE: u32 = 64;

/// Opens a window, which stays for the life of the process.
fn window() -> wgpu::SurfaceTargetUnsafe {
    type Display = *mut c_void;
    #[rustfmt::skip]
    type Create = extern "C" fn(
        Display, c_ulong, c_int, c_int, c_uint, c_uint, c_uint, c_ulong, c_ulong,
    ) -> c_ulong;
    unsafe fn function<F>(name: &CStr) -> F {
        // SAFETY: the caller gives the type that the function has in Xlib.
        unsafe {
            let library = libc::dlopen(c"libX11.so.6".as_ptr(), libc::RTLD_NOW);
            let function = libc::dlsym(library, name.as_ptr());
            assert!(!library.is_null() && !function.is_null(), "no {name:?}");
            std::mem::transmute_copy(&function)
        }
    }
    // SAFETY: the types are those of Xlib's header, and the display is checked before it is used.
    let (display, window) = unsafe {
        function::<extern "C" fn() -> c_int>(c"XInitThreads")();
        let display = function::<extern "C" fn(*const c_char) -> Display>(c"XOpenDisplay")(null());
        assert!(!display.is_null(), "no X display");
        let root = function::<extern "C" fn(Display) -> c_ulong>(c"XDefaultRootWindow")(display);
        let create = function::<Create>(c"XCreateSimpleWindow");
        let window = create(display, root, 0, 0, SIDE, SIDE, 0, 0, 0);
        function::<extern "C" fn(Display, c_ulong) -> c_int>(c"XMapWindow")(display, window);
        function::<extern "C" fn(Display, c_int) -> c_int>(c"XSync")(display, 0);
        (display, window)
    };
    wgpu::SurfaceTargetUnsafe::RawHandle {
        raw_display_handle: Some(rwh::XlibDisplayHandle::new(NonNull::new(display), 0).into()),
        raw_window_handle: rwh::XlibWindowHandle::new(window).into(),
    }
}

#[test]
#[ignore = "it needs an X server, which .ci/checks/engines.py starts"]
fn frames_are_presented_and_timed_across_a_reconfiguration() {
    if rerun(&[]).is_some() {
        return;
    }
    let layer = Observer::new(|builder| builder);
    let instance = traced_instance(descriptor(Backend::Vulkan), all()).unwrap();
    // SAFETY: the window outlives the surface.
    let surface = unsafe { instance.create_surface_unsafe(window()) }.unwrap();
    let options = wgpu::RequestAdapterOptions {
        compatible_surface: Some(&surface),
        ..Default::default()
    };
    let adapter = pollster::block_on(instance.request_adapter(&options)).unwrap();
    assert!(adapter.is_surface_supported(&surface));
    let engine = Engine::on(&adapter, Features::empty());
    let config = surface.get_default_config(&adapter, SIDE, SIDE).unwrap();
    for _ in 0..2 {
        surface.configure(&engine.device, &config);
        for _ in 0..3 {
            let _frame = info_span!("frame").entered();
            let CurrentSurfaceTexture::Success(frame) = surface.get_current_texture() else {
                panic!("the surface gave no texture");
            };
            engine.submit(|encoder| engine.clear(encoder, "sky", &frame.texture));
            engine.queue.present(frame);
        }
    }
    assert_eq!(
        layer.spans().tree(),
        ["frame(gpu_kernel: sky)"; 6].join(" ")
    );
    assert_eq!(layer.messages(), [""; 0]);
}
