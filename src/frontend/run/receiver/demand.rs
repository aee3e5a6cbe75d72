//! Tells the layer what is wanted at the moment, through the [byte that it maps](demand_path).

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::super::wire::demand_path;
use crate::sys::sync::lock;

#[derive(Debug)]
pub(super) struct Demand {
    file: File,
    /// For each bit, how many want it set.
    counts: Mutex<[usize; u8::BITS as usize]>,
}

/// Keeps a bit set until it is dropped.
#[derive(Debug)]
pub(super) struct Wanted {
    demand: Arc<Demand>,
    bit: u8,
}

impl Demand {
    pub fn create(folder: &Path) -> io::Result<Arc<Self>> {
        let file = File::create_new(demand_path(folder))?;
        file.write_all_at(&[0], 0)?;
        Ok(Arc::new(Self {
            file,
            counts: Mutex::default(),
        }))
    }

    /// The layer sees the bit by the time that this returns.
    pub fn want(self: &Arc<Self>, bit: u8) -> Wanted {
        self.change(bit, 1);
        Wanted {
            demand: Arc::clone(self),
            bit,
        }
    }

    fn change(&self, bit: u8, by: isize) {
        let mut counts = lock(&self.counts);
        let byte = |counts: &[usize]| {
            let bits = counts.iter().rev().map(|&count| u8::from(count != 0));
            bits.fold(0, |byte, bit| byte << 1 | bit)
        };
        let before = byte(&*counts);
        let count = &mut counts[bit.trailing_zeros() as usize];
        *count = count.saturating_add_signed(by);
        if byte(&*counts) != before {
            // The byte has its room already. Work that the layer misses shows as unsampled.
            let _ = self.file.write_all_at(&[byte(&*counts)], 0);
        }
    }
}

impl Drop for Wanted {
    fn drop(&mut self) {
        self.demand.change(self.bit, -1);
    }
}
