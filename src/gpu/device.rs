//! Which device a front end times, and the numbers of devices whose API gives them none.

use crate::record::keys::gpu as keys;
use crate::record::{Attributes, Track};
use crate::sys::sync::QuickLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static NEXT_ORDINAL: AtomicU32 = AtomicU32::new(Track::FIRST_UNNUMBERED_DEVICE);
/// Devices whose front end has ended. The next front end on that card takes over the number.
static RETIRED: QuickLock<Vec<DeviceInfo>> = QuickLock::new(Vec::new());

/// What identifies a card in every process, in the form `8-4-4-4-12`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceUuid(Box<str>);

impl DeviceUuid {
    /// `None` for all zeros, which is what a driver without a UUID leaves.
    #[cfg(any(gpu_readback, run_receiver))]
    pub fn new(bytes: [u8; 16]) -> Option<Self> {
        if bytes == [0; 16] {
            return None;
        }
        let mut text = format!("{:032x}", u128::from_be_bytes(bytes));
        for position in [8, 13, 18, 23] {
            text.insert(position, '-');
        }
        Some(Self(text.into()))
    }
}

/// What every span of one device says about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceInfo {
    /// The front end: `wgpu`, `vulkan` or `cuda`.
    pub backend: &'static str,
    /// The API below it, where there is a choice.
    pub api: Option<&'static str>,
    /// Empty if it is not known.
    pub name: String,
    pub uuid: Option<DeviceUuid>,
    /// Its number in [`Track::Device`].
    pub ordinal: u32,
}

impl DeviceInfo {
    /// A wgpu device, with a number that no living front end has.
    pub fn of_wgpu(api: &'static str, name: String, uuid: Option<DeviceUuid>) -> Self {
        let reused = RETIRED.lock_or_give_up().and_then(|mut retired| {
            let is_same = |old: &Self| old.api == Some(api) && old.name == name && old.uuid == uuid;
            let index = retired.iter().position(is_same)?;
            Some(retired.remove(index).ordinal)
        });
        Self {
            backend: "wgpu",
            api: Some(api),
            name,
            uuid,
            ordinal: reused.unwrap_or_else(|| NEXT_ORDINAL.fetch_add(1, Relaxed)),
        }
    }

    pub(super) fn end_life(&self) {
        if self.backend == "wgpu"
            && let Some(mut retired) = RETIRED.lock_or_give_up()
        {
            retired.push(self.clone());
        }
    }

    pub(super) fn describe(&self, attributes: &mut Attributes) {
        attributes.set(keys::BACKEND, self.backend);
        if let Some(api) = self.api {
            attributes.set(keys::API, api);
        }
        attributes.set(keys::DEVICE_ID, self.ordinal);
        if !self.name.is_empty() {
            attributes.set(keys::DEVICE_NAME, self.name.as_str());
        }
        if let Some(DeviceUuid(uuid)) = &self.uuid {
            attributes.set(keys::DEVICE_UUID, &**uuid);
        }
    }
}
